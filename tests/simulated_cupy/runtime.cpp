// Runs a block's threads as fibres, each until it meets a barrier. A thread thus gets as far ahead
// of the others as it legally can, and an asynchronous copy lands as late as it legally can, so a
// missing barrier or wait gives a wrong result. Each launch starts at another block, so a result
// that depends on the blocks' order does not repeat.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

namespace {
constexpr int MOST_THREADS = 256, WARP = 32, STACK_BYTES = 1 << 16;
enum Fault { NONE, DEADLOCK, MISALIGNED };

struct Barrier { unsigned waiting, round; };
struct Copy { void* to; const void* from; int bytes; bool wanted; };
struct Thread {
  jmp_buf place;
  bool started, finished;
  std::vector<Copy> open_group;
  std::deque<std::vector<Copy>> groups;
  char stack[STACK_BYTES];
} threads[MOST_THREADS];

jmp_buf scheduler;
Barrier block_barrier, warp_barriers[MOST_THREADS / WARP];
unsigned block_size, progress;
void (*body)(void**);
void** arguments;
Fault fault;
}

extern "C" {
struct Index { unsigned x; } threadIdx, blockIdx, gridDim;

static void pause_thread() {
  if (!_setjmp(threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void meet(Barrier& barrier, unsigned parties) {
  const unsigned round = barrier.round;
  progress++;
  if (++barrier.waiting == parties) barrier = {0, round + 1};
  while (barrier.round == round) pause_thread();
}

static void meet_warp() { meet(warp_barriers[threadIdx.x / WARP], WARP); }

void __syncthreads() { meet(block_barrier, block_size); }

double exchange_in_warp(double value, int distance) {
  static double offered[MOST_THREADS];
  offered[threadIdx.x] = value;
  meet_warp();
  value = offered[threadIdx.x ^ distance];
  meet_warp();
  return value;
}

// The layout of m16n8k8, from the PTX manual: lane 4 g + t holds a[g + 8 i][t + 4 j] as part
// i + 2 j, b[t + 4 j][g] as part j, and c[g + 8 i][2 t + j] as part 2 i + j.
void mma_tf32(float* c, const unsigned* a, const unsigned* b) {
  static float as[MOST_THREADS][4], bs[MOST_THREADS][2];
  const int lane = threadIdx.x % WARP, first = threadIdx.x - lane, g = lane / 4, t = lane % 4;
  memcpy(as[threadIdx.x], a, sizeof as[0]);
  memcpy(bs[threadIdx.x], b, sizeof bs[0]);
  meet_warp();
  for (int i = 0; i < 2; i++)
    for (int j = 0; j < 2; j++)
      for (int k = 0; k < 8; k++)
        c[2 * i + j] += as[first + 4 * g + k % 4][i + 2 * (k / 4)] * bs[first + 4 * (2 * t + j) + k % 4][k / 4];
  meet_warp();
}

// And of m16n8k16: lane 4 g + t holds a[g + 8 i][2 t + h + 8 j] as half h of part i + 2 j, and
// b[2 t + h + 8 j][g] as half h of part j. So it is an m16n8k8 of the low halves and one of the high.
void mma_bf16(float* c, const unsigned* a, const unsigned* b) {
  for (int h = 0; h < 2; h++) {
    auto half = [h](unsigned word) { return word >> 16 * h << 16; };
    const unsigned as[] = {half(a[0]), half(a[1]), half(a[2]), half(a[3])}, bs[] = {half(b[0]), half(b[1])};
    mma_tf32(c, as, bs);
  }
}

void queue_copy(void* to, const void* from, int bytes, bool wanted) {
  if (!from || (uintptr_t)to % bytes || (uintptr_t)from % bytes) fault = MISALIGNED;
  memset(to, 0xff, bytes);  // Until it lands, the place holds nothing of use.
  threads[threadIdx.x].open_group.push_back({to, from, bytes, wanted && from});
}

void end_copy_group() {
  Thread& thread = threads[threadIdx.x];
  thread.groups.push_back(std::move(thread.open_group));
  thread.open_group.clear();
}

void finish_copies(int newest) {
  for (auto& groups = threads[threadIdx.x].groups; (int)groups.size() > newest; groups.pop_front())
    for (const Copy& copy : groups.front())
      copy.wanted ? memcpy(copy.to, copy.from, copy.bytes) : memset(copy.to, 0, copy.bytes);
}

static void thread_main() {
  for (;;) {
    body(arguments);
    threads[threadIdx.x].finished = true;
    progress++;
    pause_thread();
  }
}

// A context only starts a fibre. Jumps switch between them, as they make no system call.
static void resume(Thread& thread) {
  if (_setjmp(scheduler)) return;
  if (thread.started) _longjmp(thread.place, 1);
  thread.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = thread.stack;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

int run_grid(void (*kernel)(void**), void** args, unsigned blocks, unsigned size) {
  body = kernel, arguments = args, gridDim.x = blocks, block_size = size, fault = NONE;
  static unsigned launches;
  launches++;
  for (unsigned turn = 0; turn < blocks; turn++) {
    blockIdx.x = (turn + launches * 7919ull) % blocks;
    for (unsigned i = 0; i < size; i++) threads[i].finished = false, threads[i].groups.clear();
    for (bool busy = true; busy;) {
      const unsigned before = progress;
      busy = false;
      for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++)
        if (!threads[threadIdx.x].finished) busy = true, resume(threads[threadIdx.x]);
      if (busy && progress == before) {
        block_barrier = {};
        for (Barrier& barrier : warp_barriers) barrier = {};
        for (Thread& thread : threads) thread.started = false;
        return DEADLOCK;
      }
    }
  }
  return fault;
}
}
