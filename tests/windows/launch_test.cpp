// Work that Windows's driver would hold back must start by itself. test_bridge.py runs this with such a driver.
#include <atomic>
#include <boost/test/unit_test.hpp>
#include <thread>

#include "moraine/cuda/backend.hpp"
#include "moraine/os/memory.hpp"

namespace moraine::detail {
namespace {

using namespace std::chrono_literals;

struct flagged_gpu {
  cuda::backend gpu{0};
  std::shared_ptr<std::byte> mapped = cuda::backend::allocate_mapped(4096);
  std::byte* flag = mapped.get();

  flagged_gpu() { *flag = std::byte{1}; }
  ~flagged_gpu() { gpu.drain(); }

  /// Without a word to the driver.
  bool clears_within(std::chrono::milliseconds limit) const {
    const auto end = std::chrono::steady_clock::now() + limit;
    while (std::atomic_ref(*flag).load() != std::byte{0} && std::chrono::steady_clock::now() < end)
      std::this_thread::sleep_for(1ms);
    return std::atomic_ref(*flag).load() == std::byte{0};
  }
};

BOOST_FIXTURE_TEST_SUITE(gpu, flagged_gpu)

BOOST_AUTO_TEST_CASE(a_graph_starts_at_once) {
  const cuda::graph recorded = gpu.capture([&] { gpu.zero(flag, 1); });
  gpu.wait();
  gpu.launch(recorded);
  BOOST_TEST(clears_within(5s));
}

BOOST_AUTO_TEST_CASE(an_upload_starts_at_once) {
  gpu.upload(std::array{transfer{flag, flag + 64, 1}});
  BOOST_TEST(clears_within(5s));
}

BOOST_AUTO_TEST_CASE(a_wave_starts_at_once) {
  gpu.staged(0, {}, [&] { gpu.zero(flag, 1); });
  BOOST_TEST(clears_within(5s));
}

BOOST_AUTO_TEST_CASE(other_work_starts_at_a_flush) {
  gpu.zero(flag, 1);
  if (std::getenv("BRIDGE_HOLDS_WORK")) BOOST_TEST(!clears_within(200ms));
  gpu.flush();
  BOOST_TEST(clears_within(5s));
}

BOOST_AUTO_TEST_CASE(pinned_ram_is_reached_by_the_address_that_the_driver_gives) {
  const os::pages ram(4096);
  *ram.data() = std::byte{1};
  const auto address = cuda::backend::map({ram.data(), ram.size()});
  gpu.zero(address.get(), 1);
  gpu.wait();
  BOOST_CHECK(*ram.data() == std::byte{0});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::detail
