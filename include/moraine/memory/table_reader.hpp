// Reads rows of the n-gram table, which stays in the file. A prompt's rows are read while the processors work.
#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <random>
#include <thread>

#include "moraine/cpu/worker_pool.hpp"
#include "moraine/gguf/direct_reader.hpp"
#include "moraine/memory/row_cache.hpp"

namespace moraine::detail {

/// Rows come from the disk directly and wait in a cache, unless the system has the table in RAM. Reading ahead is only
/// a matter of speed: `read` gets whatever it does not find. One thread at a time may use this.
class table_reader {
 public:
  static constexpr std::uint64_t cache_bytes = 96 * mib;

  /// The RAM that a reader of this table takes at most.
  static std::uint64_t ram_bytes(const gguf::tensor& table);

  table_reader(const gguf::model& file, const gguf::tensor& table, std::uint64_t most_cache_bytes = cache_bytes);
  ~table_reader();

  /// Whether rows are read from the system's RAM, as from a RAM disk or Linux's file cache. It samples the table once a
  /// second.
  bool in_ram();

  /// Starts on these rows, in order, in place of any others.
  void read_ahead(std::vector<std::uint64_t> rows);

  /// The seconds from now until the disk has delivered `step` of the rows ahead from `first` on, twice as many, and so
  /// on up to `count`. An estimate, which may take a moment to measure the disk.
  std::vector<double> forecast(std::size_t first, std::size_t count, std::size_t step);

  /// Waits for some of the rows ahead, and says that those before `first` have been read. `alive` is called whenever
  /// the disk has made progress. Returns false as soon as that does.
  bool await(std::size_t first, std::size_t count, const std::function<bool()>& alive);

  /// Decodes a prompt's rows into `out`.
  void read(std::span<const std::uint64_t> rows, float* out, cpu::worker_pool& pool);

  /// The same for a step's few rows, on this thread. With a null `out` they are only cached.
  void read(std::span<const std::uint64_t> rows, float* out);

  /// How many rows have been asked of the disk.
  std::uint64_t disk_reads() const;

 private:
  using clock = std::chrono::steady_clock;
  static constexpr std::size_t idle = SIZE_MAX;

  /// Two take turns, so that the disk has work while one keeps the books.
  struct worker {
    std::size_t first = idle;  ///< Where its chunk starts among the rows ahead.
    std::jthread thread;
  };

  bool sample_in_ram();
  std::uint64_t offset_of(std::uint64_t row) const { return table_.offset + row * row_bytes_; }
  void read_from_ram(std::span<const std::uint64_t> rows, float* out, cpu::worker_pool& pool);
  void serve(worker& self, const std::stop_token& stop);
  std::size_t delivered() const;
  void read_missing(std::span<const std::uint64_t> rows, std::span<const std::size_t> missing, float* out);
  void decode_into(const std::byte* stored, float* out, std::size_t index) const;

  const gguf::model& file_;
  const gguf::tensor& table_;
  std::size_t row_bytes_;
  float scale_;
  direct_reader reader_;
  const os::file& shard_ = file_.shards()[table_.shard];
  std::vector<os::short_reader> from_ram_;           ///< One for each thread that has been used, and at least one.
  std::minstd_rand random_{std::random_device{}()};  ///< Rows that an earlier run sampled are in the system's cache.
  clock::time_point sampled_{};
  bool in_ram_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any wanted_, progressed_;
  row_cache cache_;
  std::size_t chunk_;  ///< Rows that a worker takes at once.
  std::size_t reach_;  ///< So many may be ahead before the first would be evicted.
  std::vector<std::uint64_t> ahead_;
  std::size_t taken_ = 0, used_ = 0;  ///< Of those, by the workers and by the caller.
  std::uint64_t chunks_done_ = 0, disk_reads_ = 0;
  double timed_reads_ = 0, timed_seconds_ = 0;  ///< Of the last seconds in which the workers had the disk busy.
  std::array<worker, 2> workers_;
};

}  // namespace moraine::detail
