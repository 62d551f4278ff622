#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "moraine/core/base.hpp"
#include "moraine/os/detail/open_file.hpp"
#include "moraine/os/windows/access_list.hpp"

namespace moraine::detail::os {
namespace {

constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr DWORD direct_flags = FILE_FLAG_NO_BUFFERING | FILE_FLAG_OVERLAPPED;
constexpr std::size_t most_at_once = 64 * mib;

/// NTFS may not move a file's time until its writer has closed it, so `check_unchanged` alone would come too late.
constexpr DWORD share_all_but_writing = FILE_SHARE_READ | FILE_SHARE_DELETE;

descriptor open_existing(const std::filesystem::path& path, DWORD access, DWORD sharing = share_all, DWORD flags = 0) {
  // The first flag lets a folder be opened too.
  return owned(::CreateFileW(path.c_str(), access, sharing, nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags,
                             nullptr));
}

/// Virus scanners and the search index hold a new file for a moment. Replacing one that is held is denied.
template <class Attempt>
bool patiently(Attempt attempt, bool replaces = false) {
  constexpr DWORD longest_pause_ms = 1024;
  for (DWORD pause = 1; !attempt(); pause *= 2) {
    const DWORD cause = ::GetLastError();
    const bool held = cause == ERROR_SHARING_VIOLATION || (replaces && cause == ERROR_ACCESS_DENIED);
    if (!held || pause > longest_pause_ms) return false;
    ::Sleep(pause);
  }
  return true;
}

/// Where a symbolic link leads.
std::filesystem::path behind_links(const std::filesystem::path& path) {
  if ((::GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;
  std::wstring found(UNICODE_STRING_MAX_CHARS, L'\0');
  found.resize(::GetFinalPathNameByHandleW(handle_of(open_existing(path, 0)), found.data(), found.size(), 0));
  return found.empty() ? path : std::filesystem::path(found);
}

/// Always a new file: an old one may have a second name, or let others read. Nobody else can write to it or remove it
/// while it is open, which is its lock.
descriptor create_unfinished(const std::filesystem::path& partial, const std::filesystem::path& path,
                             const access_list& readers) {
  input_list::shared().refuse(partial);
  const bool removed = patiently([&] { return ::DeleteFileW(partial.c_str()); });
  if (!removed && ::GetLastError() == ERROR_SHARING_VIOLATION) throw busy_file(path);
  SECURITY_ATTRIBUTES security = readers.attributes();
  descriptor created = owned(::CreateFileW(partial.c_str(), GENERIC_WRITE | DELETE, FILE_SHARE_READ, &security,
                                           CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  if (created.get() < 0) fail_to("write", ::GetLastError() == ERROR_FILE_EXISTS ? partial : path);
  return created;
}

/// NTFS can replace a file that others are reading, and leave them the old one. Other file systems refuse to.
bool rename_open_file(const descriptor& opened, const std::filesystem::path& to) {
  std::wstring name(UNICODE_STRING_MAX_CHARS, L'\0');
  name.resize(::GetFullPathNameW(to.c_str(), name.size(), name.data(), nullptr));
  std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name.size() * sizeof(wchar_t));
  auto* wanted = reinterpret_cast<FILE_RENAME_INFO*>(bytes.data());
  wanted->FileNameLength = name.size() * sizeof(wchar_t);
  std::memcpy(bytes.data() + offsetof(FILE_RENAME_INFO, FileName), name.data(), wanted->FileNameLength);
  const auto attempt = [&](FILE_INFO_BY_HANDLE_CLASS form, DWORD flags) {
    std::memcpy(bytes.data(), &flags, sizeof flags);
    return ::SetFileInformationByHandle(handle_of(opened), form, wanted, bytes.size());
  };
  constexpr auto with_flags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);  // MinGW lacks FileRenameInfoEx.
  constexpr DWORD replace = 1, as_posix = 2;
  return patiently([&] { return attempt(with_flags, replace | as_posix) || attempt(FileRenameInfo, replace); },
                   /*replaces=*/true);
}

}  // namespace

std::error_code last_failure() { return cause_of(::GetLastError()); }

std::optional<file_facts> facts_of(const descriptor& opened) {
  using enum file_facts::type;
  if (::GetFileType(handle_of(opened)) != FILE_TYPE_DISK) return file_facts{other};
  BY_HANDLE_FILE_INFORMATION known{};
  if (!::GetFileInformationByHandle(handle_of(opened), &known)) return std::nullopt;
  FILE_BASIC_INFO times{};
  ::GetFileInformationByHandleEx(handle_of(opened), FileBasicInfo, &times, sizeof times);
  const std::int64_t written = ticks_of(known.ftLastWriteTime);
  return file_facts{(known.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? folder : regular,
                    {known.dwVolumeSerialNumber, std::uint64_t{known.nFileIndexHigh} << 32 | known.nFileIndexLow,
                     std::uint64_t{known.nFileSizeHigh} << 32 | known.nFileSizeLow, nanoseconds_since_1970(written)},
                    // FAT keeps no time of change.
                    nanoseconds_since_1970(times.ChangeTime.QuadPart > 0 ? times.ChangeTime.QuadPart : written)};
}

std::optional<file_facts> facts_of(const std::filesystem::path& path) {
  const descriptor opened = open_existing(path, FILE_READ_ATTRIBUTES);
  return opened.get() < 0 ? std::nullopt : facts_of(opened);
}

std::optional<file_stamp> state_of(const descriptor& opened) {
  FILE_BASIC_INFO times{};
  LARGE_INTEGER size{};
  if (!::GetFileInformationByHandleEx(handle_of(opened), FileBasicInfo, &times, sizeof times) ||
      !::GetFileSizeEx(handle_of(opened), &size))
    return std::nullopt;
  return file_stamp{.size = static_cast<std::uint64_t>(size.QuadPart),
                    .written_ns = nanoseconds_since_1970(times.LastWriteTime.QuadPart)};
}

descriptor open_for_ranges(const std::filesystem::path& path) {
  descriptor opened(-1);
  const auto attempt = [&](DWORD flags) {
    return (opened = open_existing(path, GENERIC_READ, share_all_but_writing, flags)).get() >= 0;
  };
  if (!patiently([&] { return attempt(direct_flags); }) && ::GetLastError() == ERROR_INVALID_PARAMETER) {
    attempt(FILE_FLAG_OVERLAPPED);  // The file system has no direct reads.
  }
  return opened;
}

descriptor open_in_order(const std::filesystem::path& path) {
  descriptor opened(-1);
  patiently([&] { return (opened = open_existing(path, GENERIC_READ)).get() >= 0; });
  return opened;
}

// The offset, the size and the address of a direct read must all be whole sectors.
std::optional<std::size_t> read_range(const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
  struct alignas(sector_bytes) sector {
    std::byte bytes[sector_bytes];
  };
  const std::uint64_t lead = offset % sector_bytes, size = std::min(round_up(lead + into.size(), sector_bytes), mib);
  const auto buffer = std::make_unique_for_overwrite<sector[]>(size / sector_bytes);
  const descriptor ended = owned(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (ended.get() < 0) return std::nullopt;
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset - lead);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  place.hEvent = handle_of(ended);
  DWORD got = 0;
  const bool started =
      ::ReadFile(handle_of(from), buffer.get(), size, nullptr, &place) || ::GetLastError() == ERROR_IO_PENDING;
  if (!started || !::GetOverlappedResult(handle_of(from), &place, &got, TRUE)) {
    return ::GetLastError() == ERROR_HANDLE_EOF ? std::optional<std::size_t>(0) : std::nullopt;
  }
  const std::size_t useful = std::min(got - std::min<std::uint64_t>(got, lead), into.size());
  std::memcpy(into.data(), reinterpret_cast<const std::byte*>(buffer.get()) + lead, useful);
  return useful;
}

descriptor open_again(const descriptor& opened) {
  return owned(::ReOpenFile(handle_of(opened), GENERIC_READ, share_all, FILE_FLAG_NO_BUFFERING));
}

// Not overlapped, so it needs no event and no port.
std::optional<std::size_t> read_short(const descriptor& from, std::uint64_t offset, std::span<std::byte> into) {
  alignas(sector_bytes) std::array<std::byte, 2 * sector_bytes> sectors;
  const std::uint64_t lead = offset % sector_bytes;
  const LARGE_INTEGER start{.QuadPart = static_cast<LONGLONG>(offset - lead)};
  if (!::SetFilePointerEx(handle_of(from), start, nullptr, FILE_BEGIN)) return std::nullopt;
  const std::size_t size = std::min<std::size_t>(round_up(lead + into.size(), sector_bytes), sectors.size());
  const std::size_t got = read_next(from, std::span(sectors).first(size)).value_or(0);
  const std::size_t useful = std::min(got - std::min<std::size_t>(got, lead), into.size());
  std::copy_n(sectors.begin() + static_cast<std::ptrdiff_t>(lead), useful, into.begin());
  return useful;
}

std::optional<std::size_t> read_next(const descriptor& from, std::span<std::byte> into) {
  DWORD got = 0;
  const bool read = ::ReadFile(handle_of(from), into.data(), std::min(into.size(), most_at_once), &got, nullptr);
  return read || ::GetLastError() == ERROR_BROKEN_PIPE ? std::optional<std::size_t>(got) : std::nullopt;
}

std::optional<std::size_t> write_next(const descriptor& to, std::span<const std::byte> bytes) {
  DWORD put = 0;
  const bool written = ::WriteFile(handle_of(to), bytes.data(), std::min(bytes.size(), most_at_once), &put, nullptr);
  return written ? std::optional<std::size_t>(put) : std::nullopt;
}

bool sync_to_disk(const descriptor& written) { return ::FlushFileBuffers(handle_of(written)); }

bool make_private_folder(const std::filesystem::path& path) {
  SECURITY_ATTRIBUTES security = access_list::owner_only().attributes();
  return ::CreateDirectoryW(path.c_str(), &security);
}

bool reads_are_cached() { return false; }

descriptor::~descriptor() {
  if (number_ < 0) return;
  const DWORD pending = ::GetLastError();  // A failure may still be on its way to `last_failure`.
  ::CloseHandle(handle_of(*this));
  ::SetLastError(pending);
}

void file::prefetch(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {}

void file::drop_cache(std::uint64_t /*offset*/, std::uint64_t /*size*/) const {}

descriptor file::open_direct() const {
  return owned(::ReOpenFile(handle_of(descriptor_), GENERIC_READ, share_all, direct_flags));
}

output_file::output_file(std::filesystem::path path, readers who) : path_(std::move(path)), descriptor_(-1) {
  access_list list = who == readers::owner ? access_list::owner_only() : access_list();
  if (check_output_name(path_) && who == readers::anyone) {
    path_ = behind_links(path_);
    list = access_list::of(path_);
  }
  const std::filesystem::path partial = path_.native() + L".partial";
  descriptor_ = create_unfinished(partial, path_, list);
  partial_ = partial;
}

output_file::~output_file() {
  FILE_DISPOSITION_INFO removal{TRUE};
  if (!partial_.empty())
    ::SetFileInformationByHandle(handle_of(descriptor_), FileDispositionInfo, &removal, sizeof removal);
}

void output_file::commit() {
  if (!sync_to_disk(descriptor_)) fail_to("write", path_);
  publish();
}

void output_file::publish() {
  input_list::shared().refuse(path_);  // It may have been read in the meantime.
  if (!rename_open_file(descriptor_, path_)) fail_to("write", path_);
  partial_.clear();
  descriptor_ = descriptor(-1);  // No `file` opens while there is a writer.
}

// A lock needs the right to read.
growing_file::growing_file(std::filesystem::path path) : path_(std::move(path)), descriptor_(-1) {
  const auto attempt = [&] {
    descriptor_ = owned(::CreateFileW(path_.c_str(), GENERIC_READ | FILE_APPEND_DATA, share_all, nullptr, OPEN_ALWAYS,
                                      FILE_FLAG_OPEN_REPARSE_POINT, nullptr));
    return descriptor_.get() >= 0;
  };
  if (!patiently(attempt)) fail_to("write", path_);
}

// A lock also keeps readers from its bytes, so it is on one far beyond the end.
bool growing_file::try_lock() {
  OVERLAPPED place{};
  place.OffsetHigh = 1 << 30;
  const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
  ::UnlockFileEx(handle_of(descriptor_), 0, 1, 0, &place);  // Otherwise our own lock would be in the way.
  if (::LockFileEx(handle_of(descriptor_), flags, 0, 1, 0, &place)) return true;
  if (::GetLastError() != ERROR_LOCK_VIOLATION) fail_to("write", path_);
  return false;
}

folder_lock::folder_lock(const std::filesystem::path& folder)
    : descriptor_(open_existing(folder, FILE_READ_ATTRIBUTES)) {
  if (descriptor_.get() < 0) fail_to("open", folder);
}

// A folder has no locks. So the lock is to have made the event that is named after it, which goes with its process.
// The event then takes the folder's place in `descriptor_`.
bool folder_lock::try_lock() {
  const auto facts = facts_of(descriptor_);
  if (!facts || facts->kind != file_facts::type::folder) return true;
  const std::wstring name = wide(message("Global\\moraine-folder-", facts->stamp.device, '-', facts->stamp.number));
  const HANDLE event = ::CreateEventW(nullptr, TRUE, FALSE, name.c_str());
  const DWORD outcome = ::GetLastError();
  descriptor made = owned(event);
  if (outcome == ERROR_ALREADY_EXISTS || outcome == ERROR_ACCESS_DENIED) return false;
  if (event) descriptor_ = std::move(made);
  return true;
}

bool is_readable(const std::filesystem::path& path) {
  return open_existing(path, GENERIC_READ, share_all, FILE_FLAG_NO_BUFFERING).get() >= 0 ||
         (::GetLastError() == ERROR_INVALID_PARAMETER && open_existing(path, GENERIC_READ).get() >= 0);
}

bool keep_private(const std::filesystem::path& path) {
  const descriptor opened = open_existing(path, GENERIC_READ, share_all, FILE_FLAG_OPEN_REPARSE_POINT);
  FILE_ATTRIBUTE_TAG_INFO kind{};
  if (opened.get() < 0) return false;
  ::GetFileInformationByHandleEx(handle_of(opened), FileAttributeTagInfo, &kind, sizeof kind);
  if ((kind.FileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 || IsReparseTagNameSurrogate(kind.ReparseTag)) return false;
  if (!access_list::of(path).is_like_owner_only()) access_list::owner_only().apply_to(path);
  return true;
}

void move_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  descriptor opened(-1);
  const auto open = [&] {
    return (opened = open_existing(from, DELETE, share_all, FILE_FLAG_OPEN_REPARSE_POINT)).get() >= 0;
  };
  if (!patiently(open) || !rename_open_file(opened, to)) fail_to("write", to);
}

}  // namespace moraine::detail::os
