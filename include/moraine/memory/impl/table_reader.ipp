#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_set.hpp>
#include <optional>

#include "moraine/format/decode.hpp"
#include "moraine/gguf/detail/scales.hpp"
#include "moraine/memory/table_reader.hpp"
#include "moraine/memory/traffic.hpp"
#include "moraine/os/read_queue.hpp"

namespace moraine::detail {
namespace {

constexpr std::size_t piece_rows = 128;  // That a thread takes at once.

std::uint64_t row_bytes_of(const gguf::tensor& table) { return table.bytes / table.shape[1]; }

std::size_t cached_rows(const gguf::tensor& table, std::uint64_t most_bytes) {
  constexpr std::uint64_t least = 64;
  const std::uint64_t fitting = most_bytes / row_cache::bytes_per_row(row_bytes_of(table));
  return std::max(least, std::min<std::uint64_t>(fitting, table.shape[1]));
}

}  // namespace

std::uint64_t table_reader::ram_bytes(const gguf::tensor& table) {
  const std::uint64_t row = row_bytes_of(table), queues = std::tuple_size_v<decltype(workers_)> + 1;
  return cached_rows(table, cache_bytes) * row_cache::bytes_per_row(row) +
         queues * std::min(direct_reader::buffer_bytes, os::read_queue::full_depth_bytes(row));
}

table_reader::table_reader(const gguf::model& file, const gguf::tensor& table, std::uint64_t most_cache_bytes)
    : file_(file),
      table_(table),
      row_bytes_(row_bytes_of(table)),
      scale_(read_scale(file, table)),
      reader_(file),
      cache_(cached_rows(table, most_cache_bytes), row_bytes_),
      chunk_(std::min<std::size_t>(cache_.capacity() / 16, 2048)),
      reach_(cache_.capacity() - 4 * chunk_) {
  from_ram_.emplace_back(shard_);
  for (worker& each : workers_)
    each.thread = std::jthread([this, &each](const std::stop_token& stop) { serve(each, stop); });
}

table_reader::~table_reader() {
  for (worker& each : workers_) each.thread.request_stop();
  for (worker& each : workers_) each.thread.join();
}

bool table_reader::in_ram() {
  if (sampled_ == clock::time_point{} || clock::now() - sampled_ > std::chrono::seconds(1)) {
    in_ram_ = sample_in_ram();
    sampled_ = clock::now();
  }
  return in_ram_;
}

// No system call tells this for every file system and owner, but with a file cache a second read of a row is from RAM.
bool table_reader::sample_in_ram() {
  constexpr int samples = 32, tolerated = 3;
  constexpr double quickest_disk = 20e-6;
  std::vector<std::byte> stored(row_bytes_);
  for (int sample = 0, slow = 0; sample < samples; ++sample) {
    const std::uint64_t row = std::uniform_int_distribution<std::uint64_t>(0, table_.shape[1] - 1)(random_);
    const auto timed = [&] {
      const auto began = clock::now();
      from_ram_[0].read_at(offset_of(row), stored);
      return seconds_since(began);
    };
    const double first = timed();
    if (first <= quickest_disk) continue;
    if ((!os::reads_are_cached() || first > quickest_disk + 4 * timed()) && ++slow > tolerated) return false;
  }
  return true;
}

void table_reader::read_ahead(std::vector<std::uint64_t> rows) {
  const std::lock_guard lock(mutex_);
  ahead_ = std::move(rows);
  taken_ = used_ = 0;
  // What a worker has reserved may be wanted again, and the other will pass over it.
  for (worker& each : workers_) each.first = each.first == idle ? idle : 0;
  wanted_.notify_all();
}

void table_reader::serve(worker& self, const std::stop_token& stop) {
  std::optional<direct_reader> reader;
  std::vector<direct_reader::request> requests;
  std::unique_lock lock(mutex_);
  const auto limit = [&] { return std::min(ahead_.size(), used_ + reach_); };
  while (wanted_.wait(lock, stop, [&] { return taken_ < limit(); }) && !stop.stop_requested()) {
    requests.clear();
    self.first = taken_;
    for (const std::size_t end = std::min(limit(), taken_ + chunk_); taken_ < end; ++taken_) {
      if (std::byte* place = cache_.reserve(ahead_[taken_]))
        requests.push_back({&table_, ahead_[taken_] * row_bytes_, {place, row_bytes_}});
    }
    lock.unlock();
    const auto began = clock::now();
    bool filled = true;
    try {
      (reader ? *reader : reader.emplace(file_)).read(requests);
    } catch (const std::exception&) {
      filled = false;  // `read` will meet the cause, if it lasts.
    }
    const double took = seconds_since(began);
    lock.lock();
    for (const auto& each : requests) cache_.settle(each.into.data(), filled);
    if (!filled) taken_ = ahead_.size();
    disk_reads_ += requests.size();
    if (filled && requests.size() >= chunk_ / 8) {
      const double kept = timed_seconds_ > 1 ? 0.5 : 1;
      const auto sharing = std::ranges::count_if(workers_, [](const worker& each) { return each.first != idle; });
      timed_reads_ = kept * timed_reads_ + static_cast<double>(requests.size());
      timed_seconds_ = kept * timed_seconds_ + took / static_cast<double>(sharing);
    }
    self.first = idle;
    ++chunks_done_;
    progressed_.notify_all();
  }
}

std::size_t table_reader::delivered() const {
  return std::min(taken_, std::ranges::min_element(workers_, {}, &worker::first)->first);
}

std::vector<double> table_reader::forecast(std::size_t first, std::size_t count, std::size_t step) {
  constexpr std::uint64_t sampling = 16;  // Rows are hashes, so those with one remainder repeat as all do.
  constexpr std::chrono::duration<double> patience(0.2);
  std::unique_lock lock(mutex_);
  // The first rows must be waited for in any case.
  progressed_.wait_for(lock, patience, [&] {
    return timed_reads_ >= 4.0 * static_cast<double>(chunk_) || timed_seconds_ > patience.count() / 2 ||
           delivered() >= std::min(first + count, used_ + reach_);
  });
  const double seconds_a_read =
      timed_reads_ > 0 ? timed_seconds_ / timed_reads_ : patience.count() / static_cast<double>(chunk_);
  std::vector<double> seconds;
  boost::unordered_flat_set<std::uint64_t> absent;
  for (std::size_t done = 0; done < count; done += step) {
    for (const std::uint64_t row : std::span(ahead_).subspan(first + done, std::min(step, count - done))) {
      if (row % sampling == 0 && !cache_.knows(row)) absent.insert(row);
    }
    seconds.push_back(static_cast<double>(absent.size() * sampling) * seconds_a_read);
  }
  return seconds;
}

bool table_reader::await(std::size_t first, std::size_t count, const std::function<bool()>& alive) {
  std::unique_lock lock(mutex_);
  used_ = std::max(used_, first);
  wanted_.notify_all();
  while (delivered() < std::min({first + count, used_ + reach_, ahead_.size()})) {
    progressed_.wait(lock, [&, before = chunks_done_] { return chunks_done_ != before; });
    lock.unlock();
    if (!alive()) return false;
    lock.lock();
  }
  return true;
}

void table_reader::decode_into(const std::byte* stored, float* out, std::size_t index) const {
  const auto width = static_cast<std::size_t>(table_.shape[0]);
  if (!out) return;
  const std::span row(out + index * width, width);
  decode(table_.format, stored, row);
  for (float& each : row) each *= scale_;
}

void table_reader::read_from_ram(std::span<const std::uint64_t> rows, float* out, cpu::worker_pool& pool) {
  while (std::ssize(from_ram_) < pool.threads()) from_ram_.emplace_back(shard_);
  std::atomic<std::size_t> taken = 0;
  pool.for_each(pool.threads(), [&](int own) {
    std::vector<std::byte> stored(row_bytes_);
    for (std::size_t first = 0; (first = taken.fetch_add(piece_rows)) < rows.size();) {
      for (std::size_t i = first; i < std::min(rows.size(), first + piece_rows); ++i) {
        from_ram_[own].read_at(offset_of(rows[i]), stored);
        decode_into(stored.data(), out, i);
      }
    }
  });
  shard_.check_unchanged();
}

void table_reader::read(std::span<const std::uint64_t> rows, float* out, cpu::worker_pool& pool) {
  if (in_ram_) return read_from_ram(rows, out, pool);
  // This leaves their ages as they are, or rows that are still ahead would be evicted before them.
  std::vector<char> found(rows.size());
  std::unique_lock lock(mutex_);
  pool.for_each(static_cast<int>(ceil_div(rows.size(), piece_rows)), [&](int piece) {
    for (std::size_t i = piece * piece_rows; i < std::min(rows.size(), (piece + 1) * piece_rows); ++i) {
      const std::byte* stored = cache_.find(rows[i]);
      found[i] = stored != nullptr;
      if (stored) decode_into(stored, out, i);
    }
  });
  lock.unlock();
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!found[i]) missing.push_back(i);
  }
  for (std::size_t done = 0; done < missing.size(); done += chunk_)
    read_missing(rows, std::span(missing).subspan(done, std::min(chunk_, missing.size() - done)), out);
}

void table_reader::read(std::span<const std::uint64_t> rows, float* out) {
  std::vector<std::size_t> missing;
  std::unique_lock lock(mutex_);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (const std::byte* stored = cache_.find(rows[i])) {
      decode_into(stored, out, i);
      cache_.reserve(rows[i]);
    } else {
      missing.push_back(i);
    }
  }
  lock.unlock();
  if (missing.empty()) return;
  // A table leaves RAM without notice. Looking for one that has come would make a step wait for the disk.
  if (in_ram_ || sampled_ == clock::time_point{}) in_ram();
  read_missing(rows, missing, out);
}

/// Into a buffer of its own, as a worker may have reserved some of the rows.
void table_reader::read_missing(std::span<const std::uint64_t> rows, std::span<const std::size_t> missing, float* out) {
  std::vector<std::byte> stored(missing.size() * row_bytes_);
  std::vector<direct_reader::request> requests;
  for (const std::size_t index : missing)
    requests.push_back({&table_, rows[index] * row_bytes_, {&stored[requests.size() * row_bytes_], row_bytes_}});
  if (in_ram_) {
    for (const auto& each : requests) from_ram_[0].read_at(table_.offset + each.offset, each.into);
    shard_.check_unchanged();
  } else {
    reader_.read(requests);
  }
  const std::lock_guard lock(mutex_);
  disk_reads_ += in_ram_ ? 0 : requests.size();
  for (std::size_t i = 0; i < missing.size(); ++i) {
    decode_into(requests[i].into.data(), out, missing[i]);
    if (std::byte* place = cache_.reserve(rows[missing[i]])) {
      std::ranges::copy(requests[i].into, place);
      cache_.settle(place, true);
    }
  }
}

std::uint64_t table_reader::disk_reads() const {
  const std::lock_guard lock(mutex_);
  return disk_reads_;
}

}  // namespace moraine::detail
