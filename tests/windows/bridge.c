// Takes the place of NVIDIA's cudart64_13.dll under Wine, and hands each call to Linux's libcudart.so.13.
//
// With BRIDGE_HOLDS_WORK set it acts as Windows's driver does: what is queued starts only once the program asks the
// driver about it, waits for it, or has queued much more.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FOR_WINDOWS __attribute__((ms_abi))

// Nearly all arguments are integers or pointers, and ten at most. Passing more than a function takes does no harm.
typedef uint64_t word;
typedef word (*function)(word, word, word, word, word, word, word, word, word, word);
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j

typedef struct {
  unsigned x, y, z;
} dim3;

static void* find(const char* name) {
  void* runtime = dlopen("libcudart.so.13", RTLD_NOW);
  void* found = runtime ? dlsym(runtime, name) : NULL;
  if (found) return found;
  fprintf(stderr, "bridge: %s\n", dlerror());
  _Exit(1);
}

static int call(const char* name, word a, word b, word c) {
  return (int)((function)find(name))(a, b, c, 0, 0, 0, 0, 0, 0, 0);
}

// Work is held by a host function before it in its stream, which returns once `releases` has grown.
enum { most_held = 64 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static word releases, held_streams[most_held];
static int held;

static int holds_work(void) {
  static int answer = -1;
  return answer < 0 ? answer = getenv("BRIDGE_HOLDS_WORK") != NULL : answer;
}

static void await_release(void* releases_then) {
  pthread_mutex_lock(&mutex);
  while (releases == (word)releases_then) pthread_cond_wait(&released, &mutex);
  pthread_mutex_unlock(&mutex);
}

static void release(void) {
  pthread_mutex_lock(&mutex);
  releases += held > 0;
  held = 0;
  pthread_cond_broadcast(&released);
  pthread_mutex_unlock(&mutex);
}

static void hold(word stream) {
  int capturing = 0, gated = 0;
  if (call("cudaStreamIsCapturing", stream, (word)&capturing, 0) != 0 || capturing) return;
  pthread_mutex_lock(&mutex);
  const int full = held == most_held;
  const word now = releases;
  for (int k = 0; k < held; ++k) gated |= held_streams[k] == stream;
  if (!full) held_streams[held++] = stream;
  pthread_mutex_unlock(&mutex);
  if (full) return release();
  if (!gated) call("cudaLaunchHostFunc", stream, (word)await_release, now);
}

/// A copy from or to such memory waits for its stream.
static int is_pageable(word address) {
  int attributes[64] = {0};  // The first is the kind of memory.
  return call("cudaPointerGetAttributes", (word)attributes, address, 0) != 0 || attributes[0] == 0;
}

static void act_as_windows(const char* name, word a, word b, word d, word e) {
  const char* passive = "cudaEventRecord cudaStreamWaitEvent cudaSetDevice cudaGetLastError cudaStreamBeginCapture";
  if (!strcmp(name, "cudaLaunchKernelExC")) return hold(((word*)a)[4]);
  if (!strcmp(name, "cudaGraphLaunch")) return hold(b);
  if (!strcmp(name, "cudaMemsetAsync")) return hold(d);
  if (!strcmp(name, "cudaMemcpyAsync") && !is_pageable(a) && !is_pageable(b)) return hold(e);
  if (!strstr(passive, name)) release();
}

#define FORWARD(name)                                    \
  FOR_WINDOWS word bridge_##name(PARAMETERS) {           \
    static function real;                                \
    if (!real) real = (function)find(#name);             \
    if (holds_work()) act_as_windows(#name, a, b, d, e); \
    return real(ARGUMENTS);                              \
  }
#include "forwarded.inc"

// The two systems pass a `dim3` in different ways.
FOR_WINDOWS int bridge_cudaLaunchKernel(void* kernel, dim3 grid, dim3 block, void** arguments, word shared,
                                        word stream) {
  if (holds_work()) hold(stream);
  return ((int (*)(void*, dim3, dim3, void**, word, word))find("cudaLaunchKernel"))(kernel, grid, block, arguments,
                                                                                    shared, stream);
}

FOR_WINDOWS int bridge___cudaPushCallConfiguration(dim3 grid, dim3 block, word shared, word stream) {
  return ((int (*)(dim3, dim3, word, word))find("__cudaPushCallConfiguration"))(grid, block, shared, stream);
}

// Its result ends in a reserve of eight `long`, which are twice as large on Linux.
FOR_WINDOWS int bridge_cudaPointerGetAttributes(word* attributes, word address) {
  enum { used_words = 3, reserved_words = 8 };
  word whole[used_words + reserved_words] = {0};
  const int status = call("cudaPointerGetAttributes", (word)whole, address, 0);
  memcpy(attributes, whole, used_words * sizeof(word));
  return status;
}

// The driver's own functions need a way across too.
static function driver_functions[8];
#define ACROSS(n) \
  static FOR_WINDOWS word across_##n(PARAMETERS) { return driver_functions[n](ARGUMENTS); }
// clang-format off
ACROSS(0) ACROSS(1) ACROSS(2) ACROSS(3) ACROSS(4) ACROSS(5) ACROSS(6) ACROSS(7)
static void* const ways_across[] = {across_0, across_1, across_2, across_3, across_4, across_5, across_6, across_7};
// clang-format on

FOR_WINDOWS int bridge_cudaGetDriverEntryPointByVersion(word name, void** found, word version, word flags,
                                                        word result) {
  function real = NULL;
  const int status = (int)((function)find("cudaGetDriverEntryPointByVersion"))(name, (word)&real, version, flags,
                                                                               result, 0, 0, 0, 0, 0);
  *found = NULL;
  pthread_mutex_lock(&mutex);
  for (int n = 0; n < 8 && real && !*found; ++n) {
    if (!driver_functions[n]) driver_functions[n] = real;
    if (driver_functions[n] == real) *found = ways_across[n];
  }
  pthread_mutex_unlock(&mutex);
  return status;
}
