// A convolution or one of its gradients, whose op has these `Operands` and nothing else.
//
// Each form relates three volumes. Windows slide over the `image`, each window gives one place of the `maps`, and the
// `weight` is (the maps' channels, a group's channels of the image, the taps). Each sum is a product's, as
// shapes/product.h has it:
//
//   Forward         maps from the image and the weight. k is a group's channels and then the taps, in C order. The
//                   padding's zeros are terms too.
//   WeightGradient  the weight from the image and the maps. k is the batch and then the maps' places.
//   Transposed      the image from the maps and the weight. Each tap that reaches an element gives it one product,
//                   whose k is the group's channels of the maps. Those are added from +0, tap by tap.
//
// A bias is added last.
#pragma once
#include "core/volume.h"
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

enum class ConvolutionForm : int64_t { Forward, WeightGradient, Transposed };

struct ConvolutionParams {
  Sliding sliding;
  int64_t groups;
  ConvolutionForm form;
};

struct ConvolutionOp : ConvolutionParams {
  static constexpr Shape kShape = Shape::Convolution;
  using Params = ConvolutionParams;

  struct Operands {
    Input data, other;  // in the order that is given above
    Output result;
    Constant bias;
  };

  explicit ConvolutionOp(Params params) : ConvolutionParams(params) {}
};

// A call's arrays by their parts in it.
struct ConvolutionArrays : ConvolutionParams {
  Volume image, maps, weight;
  Values bias;

  ConvolutionArrays(const Call& call, const ConvolutionParams& params)
      : ConvolutionParams(params),
        image(call, form == ConvolutionForm::Transposed ? 2 : 0),
        maps(call, form == ConvolutionForm::Forward      ? 2
                   : form == ConvolutionForm::Transposed ? 0
                                                         : 1),
        weight(call, form == ConvolutionForm::WeightGradient ? 2 : 1),
        bias{call.operand[3].data, call.operand[3].length, call.operand[3].step, call.operand[3].type} {}

  // Of one group.
  PKC_INLINE int64_t image_channels() const { return weight.shape[1]; }
  PKC_INLINE int64_t map_channels() const { return weight.shape[0] / groups; }
};

}  // namespace pkc::PKC_TARGET
