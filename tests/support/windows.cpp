#include <windows.h>
// These need windows.h before them.
#include <psapi.h>
#include <sddl.h>
#include <winioctl.h>

#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "support/stand_in.hpp"
#include "support/system.hpp"

namespace moraine::test {

std::atomic<bool> guards_open_files = false;

void*& import_slot(const char* name) {
  auto* const image = reinterpret_cast<char*>(::GetModuleHandleW(nullptr));
  const auto& headers =
      *reinterpret_cast<IMAGE_NT_HEADERS*>(image + reinterpret_cast<IMAGE_DOS_HEADER*>(image)->e_lfanew);
  const DWORD imports = headers.OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  for (auto* library = reinterpret_cast<IMAGE_IMPORT_DESCRIPTOR*>(image + imports); library->Name != 0; ++library) {
    auto* slot = reinterpret_cast<void**>(image + library->FirstThunk);
    for (auto* entry = reinterpret_cast<ULONGLONG*>(image + library->OriginalFirstThunk); *entry != 0;
         ++entry, ++slot) {
      if (IMAGE_SNAP_BY_ORDINAL(*entry) || std::strcmp(image + *entry + sizeof(WORD), name) != 0) continue;
      DWORD before = 0;
      ::VirtualProtect(static_cast<void*>(slot), sizeof *slot, PAGE_READWRITE, &before);
      return *slot;
    }
  }
  throw std::logic_error(std::string("the program does not import ") + name);
}

static MORAINE_STAND_IN(CreateFileW, [](const auto& real, LPCWSTR name, DWORD access, DWORD sharing, auto... rest) {
  const bool lets_write = !guards_open_files && access == GENERIC_READ;
  return real(name, access, lets_write ? sharing | FILE_SHARE_WRITE : sharing, rest...);
});

std::uint64_t peak_ram_bytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  ::K32GetProcessMemoryInfo(::GetCurrentProcess(), &counters, sizeof counters);
  return counters.PeakWorkingSetSize;
}

// `std::clock` is the wall clock here.
std::chrono::microseconds processor_time() {
  FILETIME created{}, ended{}, kernel{}, user{};
  ::GetProcessTimes(::GetCurrentProcess(), &created, &ended, &kernel, &user);
  return std::chrono::microseconds((std::bit_cast<std::int64_t>(kernel) + std::bit_cast<std::int64_t>(user)) / 10);
}

// As the commit limit does.
std::shared_ptr<void> take_address_space(std::uint64_t left) {
  const auto room = std::make_shared<std::atomic<std::int64_t>>(left);
  const auto within_limit = [room](const auto& real, void* address, SIZE_T bytes, DWORD kind,
                                   DWORD protection) -> void* {
    if ((kind & MEM_COMMIT) == 0 || room->fetch_sub(bytes) >= static_cast<std::int64_t>(bytes))
      return real(address, bytes, kind, protection);
    ::SetLastError(ERROR_COMMITMENT_LIMIT);
    return nullptr;
  };
  return std::make_shared<stand_in<decltype(::VirtualAlloc)>>("VirtualAlloc", within_limit);
}

void extend_sparsely(const std::filesystem::path& path, std::uint64_t bytes) {
  const HANDLE file = ::CreateFileW(path.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_EXISTING, 0, nullptr);
  DWORD unused = 0;
  ::DeviceIoControl(file, FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &unused, nullptr);
  const bool done =
      ::SetFilePointerEx(file, std::bit_cast<LARGE_INTEGER>(bytes), nullptr, FILE_BEGIN) && ::SetEndOfFile(file);
  ::CloseHandle(file);
  if (!done) throw std::runtime_error("cannot extend " + path.string());
}

bool is_private(const std::filesystem::path& path) {
  alignas(8) std::array<char, 4096> list{};
  DWORD size = 0;
  char* text = nullptr;
  if (!::GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, list.data(), list.size(), &size) ||
      !::ConvertSecurityDescriptorToStringSecurityDescriptorA(list.data(), SDDL_REVISION_1, DACL_SECURITY_INFORMATION,
                                                              &text, nullptr)) {
    throw std::runtime_error("cannot read who may open " + path.string());
  }
  const std::string entries = text;
  ::LocalFree(text);
  const auto names = [&](const std::string& group) { return entries.find(";" + group + ")") != entries.npos; };
  return entries.find("(A;") != entries.npos && !names("WD") && !names("BU") && !names("AU");
}

void open_to_everyone(const std::filesystem::path& path) {
  PSECURITY_DESCRIPTOR list = nullptr;
  ::ConvertStringSecurityDescriptorToSecurityDescriptorW(L"D:(A;OICI;FA;;;WD)", SDDL_REVISION_1, &list, nullptr);
  ::SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, list);
  ::LocalFree(list);
}

}  // namespace moraine::test
