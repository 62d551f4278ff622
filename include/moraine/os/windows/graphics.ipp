#pragma once

#include "moraine/os/windows/api.hpp"
// These need windows.h before them.
#include <cfgmgr32.h>
#include <dxgi1_4.h>

#include <cstring>
#include <memory>

#include "moraine/os/graphics.hpp"

namespace moraine::detail::os {
namespace {

struct com_release {
  void operator()(IUnknown* object) const { object->Release(); }
};

template <class Interface>
using com_pointer = std::unique_ptr<Interface, com_release>;

com_pointer<IDXGIAdapter3> adapter_with(const std::array<char, 8>& luid) {
  const auto create = function_in<decltype(::CreateDXGIFactory1)>(L"dxgi.dll", "CreateDXGIFactory1");
  void* made = nullptr;
  if (!create || FAILED(create(__uuidof(IDXGIFactory4), &made))) return nullptr;
  const com_pointer<IDXGIFactory4> factory(static_cast<IDXGIFactory4*>(made));
  LUID wanted{};
  std::memcpy(&wanted, luid.data(), sizeof wanted);
  if (FAILED(factory->EnumAdapterByLuid(wanted, __uuidof(IDXGIAdapter3), &made))) return nullptr;
  return com_pointer<IDXGIAdapter3>(static_cast<IDXGIAdapter3*>(made));
}

}  // namespace

std::optional<adapter_memory> adapter_memory_of(const std::array<char, 8>& luid) {
  const auto adapter = adapter_with(luid);
  DXGI_QUERY_VIDEO_MEMORY_INFO local{}, shared{};
  if (!adapter || FAILED(adapter->QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_LOCAL, &local)) ||
      FAILED(adapter->QueryVideoMemoryInfo(0, DXGI_MEMORY_SEGMENT_GROUP_NON_LOCAL, &shared))) {
    return std::nullopt;
  }
  IDXGIOutput* first = nullptr;
  const com_pointer<IDXGIOutput> output(SUCCEEDED(adapter->EnumOutputs(0, &first)) ? first : nullptr);
  return adapter_memory{local.Budget, local.CurrentUsage, shared.Budget, shared.CurrentUsage, output != nullptr};
}

bool delays_gpu_work() { return true; }

std::optional<bool> hardware_scheduling() {
  DWORD mode = 0, size = sizeof mode;
  ::RegGetValueW(HKEY_LOCAL_MACHINE, LR"(SYSTEM\CurrentControlSet\Control\GraphicsDrivers)", L"HwSchMode",
                 RRF_RT_REG_DWORD, nullptr, &mode, &size);
  return mode == 0 ? std::nullopt : std::optional(mode == 2);
}

// DXGI does not name the maker of a card that has no driver.
bool has_nvidia_card(const std::filesystem::path& /*root*/) {
  const auto list = function_in<decltype(::CM_Get_Device_ID_ListW)>(L"cfgmgr32.dll", "CM_Get_Device_ID_ListW");
  constexpr ULONG present = 0x100;
  std::wstring devices(1 << 18, L'\0');
  return list && list(L"PCI", devices.data(), devices.size(), CM_GETIDLIST_FILTER_ENUMERATOR | present) == CR_SUCCESS &&
         devices.find(L"VEN_10DE") != devices.npos;
}

}  // namespace moraine::detail::os
