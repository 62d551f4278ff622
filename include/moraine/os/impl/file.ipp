#pragma once

#include <algorithm>
#include <array>

#include "moraine/core/base.hpp"
#include "moraine/os/detail/open_file.hpp"

#ifdef _WIN32
#include "moraine/os/windows/file.ipp"
#else
#include "moraine/os/linux/file.ipp"
#endif

namespace moraine::detail::os {
namespace {

void write_all(const descriptor& to, const std::filesystem::path& path, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto put = write_next(to, bytes);
    if (!put) fail_to("write", path);
    bytes = bytes.subspan(*put);
  }
}

}  // namespace

file::file(std::filesystem::path path, const file_sizes& unfinished)
    : path_(std::move(path)), descriptor_(open_for_ranges(path_)) {
  const auto facts = descriptor_.get() < 0 ? std::nullopt : facts_of(descriptor_);
  if (!facts) fail_to("open", path_);
  if (facts->kind == file_facts::type::folder) throw error(message(path_.string(), ": is a folder, not a file"));
  if (facts->kind != file_facts::type::regular) throw error(message(path_.string(), ": is not a regular file"));
  stamp_ = facts->stamp;
  touched_ns_ = facts->touched_ns;
  const auto whole = unfinished.find(path_.filename().string());
  size_ = whole == unfinished.end() ? stamp_.size : whole->second;
  input_list::shared().add(stamp_, path_);
}

void file::read_at(std::uint64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const auto got = read_range(descriptor_, offset, into);
    if (!got) fail_to("read", path_);
    if (*got == 0) break;
    offset += *got;
    into = into.subspan(*got);
  }
  check_unchanged();
  if (!into.empty() && offset + into.size() > size_) {
    throw damaged_file(message(path_.string(), ": truncated: it ends before byte ", offset + into.size()));
  }
  std::ranges::fill(into, std::byte{});
}

// A write moves the time before it moves any bytes, so a read that saw them sees that too.
void file::check_unchanged() const {
  const auto now = state_of(descriptor_);
  if (!now) fail_to("read", path_);
  if (now->size == stamp_.size && now->written_ns == stamp_.written_ns) return;
  const char* change = now->size < stamp_.size ? "truncated" : "overwritten";
  throw changed_file(message(path_.string(), ": it was ", change, " while in use"));
}

short_reader::short_reader(const file& of) : file_(&of), own_(open_again(of.descriptor_)) {}

// After any failure, a plain read tells its cause.
void short_reader::read_at(std::uint64_t offset, std::span<std::byte> into) const {
  if (read_short(own_, offset, into) != into.size()) file_->read_at(offset, into);
}

// With nothing under its name, what is open is the best that there is.
bool file::is_outdated() const {
  const auto named = facts_of(path_);
  return named && named->stamp != stamp_;
}

std::string read_whole(const std::filesystem::path& path, std::uint64_t most_bytes, const std::string& purpose) {
  const std::string action = "read " + purpose;
  const descriptor from = open_in_order(path);
  const auto facts = from.get() < 0 ? std::nullopt : facts_of(from);
  if (!facts) fail_to(action, path);
  if (facts->kind == file_facts::type::folder) fail_to(action, path, make_error_code(std::errc::is_a_directory));
  input_list::shared().add(facts->stamp, path);
  std::string bytes;
  for (std::array<char, 16384> piece{}; bytes.size() <= most_bytes;) {
    const auto got = read_next(from, std::as_writable_bytes(std::span(piece)));
    if (!got) fail_to(action, path);
    if (*got == 0) return bytes;
    bytes.append(piece.data(), *got);
  }
  throw unsupported(message(path.string(), ": too large for ", purpose, "; the limit is ", most_bytes / mib, " MiB"));
}

input_guard::input_guard() { input_list::shared().count_guards(1); }

input_guard::~input_guard() { input_list::shared().count_guards(-1); }

void create_private_folders(const std::filesystem::path& path) {
  const auto is_there = [&] {
    const auto facts = facts_of(path);
    return facts && facts->kind == file_facts::type::folder;
  };
  if (path.empty() || is_there()) return;
  if (path.has_relative_path()) create_private_folders(path.parent_path());
  if (make_private_folder(path)) return;
  const std::error_code cause = last_failure();
  if (is_there()) return;  // Another process was quicker, or the path ends in a separator.
  fail_to("make a folder", path, cause == std::errc::file_exists ? make_error_code(std::errc::not_a_directory) : cause);
}

void output_file::append(std::span<const std::byte> bytes) {
  write_all(descriptor_, path_, bytes);
  size_ += bytes.size();
}

void growing_file::append(std::span<const std::byte> bytes) { write_all(descriptor_, path_, bytes); }

void growing_file::sync() {
  if (!sync_to_disk(descriptor_)) fail_to("write", path_);
}

}  // namespace moraine::detail::os
