// llama.cpp behind plain arguments, since the structs that it takes change with each release.
#include <cstdio>
#include <cstring>

#include "llama.h"

static void log_errors(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

extern "C" {

void peer_start() {
  llama_log_set(log_errors, nullptr);
  llama_backend_init();
}

llama_model* peer_open(const char* path, bool vocabulary_only) {
  llama_model_params params = llama_model_default_params();
  params.vocab_only = vocabulary_only;
  return llama_model_load_from_file(path, params);
}

void peer_close(llama_model* model) { llama_model_free(model); }

int peer_vocabulary_size(llama_model* model) { return llama_vocab_n_tokens(llama_model_get_vocab(model)); }

bool peer_is_end(llama_model* model, int token) { return llama_vocab_is_eog(llama_model_get_vocab(model), token); }

int peer_tokenize(llama_model* model, const char* text, int length, int* tokens, int room) {
  return llama_tokenize(llama_model_get_vocab(model), text, length, tokens, room, true, true);
}

// With `in_float32`, the cache and attention do not round to float16, as they do by default.
int peer_logits(llama_model* model, const int* tokens, int count, bool in_float32, float* logits) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = params.n_batch = params.n_ubatch = count;
  params.n_threads = params.n_threads_batch = 1;
  if (in_float32) {
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  }
  llama_context* context = llama_init_from_model(model, params);
  if (!context) return -1;
  llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = tokens[i];
    batch.pos[i] = i;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = 0;
    batch.logits[i] = true;
  }
  const int status = llama_decode(context, batch);
  if (status == 0) memcpy(logits, llama_get_logits(context), sizeof(float) * count * peer_vocabulary_size(model));
  llama_batch_free(batch);
  llama_free(context);
  return status;
}

int peer_quantize(const char* source, const char* target, int file_type) {
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.nthread = 0;  // one for each core
  params.ftype = static_cast<llama_ftype>(file_type);
  params.allow_requantize = true;
  return llama_model_quantize(source, target, &params);
}
}
