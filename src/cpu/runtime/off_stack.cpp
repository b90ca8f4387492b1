#include "cpu/runtime/off_stack.h"

#include <utility>

namespace pkc::cpu {
namespace {

union alignas(kBlockAlignment) Block {
  Block* next;  // while it is spare
  char bytes[kBlockBytes];
};

struct SpareBlocks {
  Block* first = nullptr;

  ~SpareBlocks() {
    while (first) delete std::exchange(first, first->next);
  }
};

thread_local SpareBlocks spare;

}  // namespace

void* take_block() {
  Block*& first = spare.first;
  return first ? std::exchange(first, first->next) : new Block;
}

void return_block(void* memory) {
  Block* block = new (memory) Block;
  block->next = std::exchange(spare.first, block);
}

}  // namespace pkc::cpu
