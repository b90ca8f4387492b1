// llama.cpp as a contender. Each line of input is "WORK THREADS SETTING", and its answer is the tokens a second.
// A setting's first bit turns on flash attention, and its second puts a batch in one cache.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "llama.h"

constexpr int kPrompt = 512, kContext = 2048, kDecoded = 32, kBatch = 8;

static int vocabulary;

// Adds so many tokens to each sequence, and then puts the likeliest next one in place of its token.
static void step(llama_context* context, std::vector<int>& tokens, int position, int count) {
  llama_batch batch = llama_batch_init(int(tokens.size()) * count, 0, 1);
  for (size_t sequence = 0; sequence < tokens.size(); ++sequence)
    for (int i = 0; i < count; ++i) {
      const int row = batch.n_tokens++;
      batch.token[row] = i ? std::rand() % vocabulary : tokens[sequence];
      batch.pos[row] = position + i;
      batch.n_seq_id[row] = 1;
      batch.seq_id[row][0] = int(sequence);
      batch.logits[row] = i == count - 1;
    }
  if (llama_decode(context, batch)) std::exit(1);
  for (size_t sequence = 0; sequence < tokens.size(); ++sequence) {
    const float* logits = llama_get_logits_ith(context, int(sequence + 1) * count - 1);
    tokens[sequence] = int(std::max_element(logits, logits + vocabulary) - logits);
  }
  llama_batch_free(batch);
}

int main(int, char** arguments) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(arguments[1], llama_model_default_params());
  if (!model) return 1;
  vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));

  std::map<std::pair<std::string, int>, llama_context*> contexts;
  std::string work;
  for (int threads, setting; std::cin >> work >> threads >> setting;) {
    const int sequences = work == "decode_8" ? kBatch : 1;
    const int start = work == "decode_2048" ? kContext : 0;
    std::vector<int> tokens(sequences);
    for (int& each : tokens) each = std::rand() % vocabulary;
    llama_context*& context = contexts[{work, setting}];
    if (!context) {
      llama_context_params params = llama_context_default_params();
      params.n_ctx = work == "prompt" ? kPrompt : start + 256 * sequences;
      params.n_seq_max = sequences;
      params.n_threads = params.n_threads_batch = threads;
      params.flash_attn_type = setting & 1 ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
      params.kv_unified = setting & 2;
      context = llama_init_from_model(model, params);
      if (!context) return 1;
      if (start) step(context, tokens, 0, start);
    }
    llama_set_n_threads(context, threads, threads);
    for (int sequence = 0; sequence < sequences; ++sequence)
      llama_memory_seq_rm(llama_get_memory(context), sequence, start, -1);

    const int steps = work == "prompt" || work == "first" ? 1 : kDecoded;
    const int count = work == "prompt" ? kPrompt : 1;
    const auto before = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; ++i) step(context, tokens, start + i, count);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - before;
    std::cout << sequences * steps * count / seconds.count() << std::endl;
  }
}
