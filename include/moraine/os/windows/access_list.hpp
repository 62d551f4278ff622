// Who may open a file.
#pragma once

#include "moraine/os/windows/api.hpp"
// These need windows.h before them.
#include <sddl.h>

#include <array>
#include <cstring>
#include <vector>

namespace moraine::detail::os {

class access_list {
 public:
  /// Whatever the file's folder passes down.
  access_list() = default;

  /// This user alone, whatever the folder passes down. A folder passes this down in turn.
  static const access_list& owner_only() {
    static const auto& list = *new access_list(described_by(L"D:P(A;OICI;FA;;;" + own_user() + L")"));
    return list;
  }

  /// As the default one if it cannot be read.
  static access_list of(const std::filesystem::path& path) {
    access_list list;
    DWORD size = 0;
    ::GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
    list.bytes_.resize(size);
    if (!::GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, list.get(), size, &size)) list.bytes_.clear();
    return list;
  }

  /// For making a file. It lasts as long as this object.
  SECURITY_ATTRIBUTES attributes() const { return {sizeof(SECURITY_ATTRIBUTES), get(), FALSE}; }

  bool apply_to(const std::filesystem::path& path) const {
    return ::SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION, get());
  }

  /// Whether it has one entry, and takes none from its folder.
  bool is_like_owner_only() const {
    SECURITY_DESCRIPTOR_CONTROL control = 0;
    DWORD revision = 0;
    BOOL present = FALSE, defaulted = FALSE;
    ACL* entries = nullptr;
    return get() && ::GetSecurityDescriptorControl(get(), &control, &revision) && (control & SE_DACL_PROTECTED) &&
           ::GetSecurityDescriptorDacl(get(), &present, &entries, &defaulted) && entries && entries->AceCount == 1;
  }

 private:
  PSECURITY_DESCRIPTOR get() const { return bytes_.empty() ? nullptr : const_cast<std::byte*>(bytes_.data()); }

  [[noreturn]] static void fail() {
    throw error("cannot make a file private: " + cause_of(::GetLastError()).message());
  }

  static std::wstring own_user() {
    HANDLE token = nullptr;
    if (!::OpenProcessToken(::GetCurrentProcess(), TOKEN_QUERY, &token)) fail();
    const descriptor closer = owned(token);
    struct {
      TOKEN_USER user;
      std::array<std::byte, SECURITY_MAX_SID_SIZE> room;
    } found{};
    DWORD size = 0;
    wchar_t* text = nullptr;
    if (!::GetTokenInformation(token, TokenUser, &found, sizeof found, &size) ||
        !::ConvertSidToStringSidW(found.user.User.Sid, &text)) {
      fail();
    }
    std::wstring name = text;
    ::LocalFree(text);
    return name;
  }

  static access_list described_by(const std::wstring& text) {
    PSECURITY_DESCRIPTOR made = nullptr;
    ULONG size = 0;
    if (!::ConvertStringSecurityDescriptorToSecurityDescriptorW(text.c_str(), SDDL_REVISION_1, &made, &size)) fail();
    access_list list;
    list.bytes_.resize(size);
    std::memcpy(list.bytes_.data(), made, size);
    ::LocalFree(made);
    return list;
  }

  std::vector<std::byte> bytes_;
};

}  // namespace moraine::detail::os
