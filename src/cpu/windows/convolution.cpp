// The parts of the loop shape are one unit, which shortens the build.
#include "cpu/windows/convolution.h"

#include "cpu/windows/forward.h"
#include "cpu/windows/transposed.h"
#include "cpu/windows/weight_gradient.h"

namespace pkc::PKC_TARGET {

void run_convolution(const ConvolutionArrays& arrays) {
  const Products products(arrays);
  switch (arrays.form) {
    case ConvolutionForm::Forward: return forward::run(products);
    case ConvolutionForm::WeightGradient: return weight_gradient::run(products);
    case ConvolutionForm::Transposed: return transposed::run(products);
  }
}

}  // namespace pkc::PKC_TARGET
