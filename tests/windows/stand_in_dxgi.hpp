// As much of DXGI as Moraine asks, with the budgets that a test gives it. Wine has no adapters without a screen.
#pragma once

#include <dxgi1_4.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace moraine::test {

/// A pointer to it is an `IDXGIFactory4`. Each interface has dozens of methods, so only their tables are filled in.
class stand_in_dxgi {
 public:
  struct segment {
    std::uint64_t budget, used;
  };
  struct card {
    DWORD luid;
    segment local, shared;
    bool has_output;
  };

  explicit stand_in_dxgi(const std::vector<card>& cards) {
    for (const card& each : cards) adapters_.push_back({{table(), this}, each});
  }

  /// How many interfaces have been handed out and not released, but for the factory.
  int held() const { return held_; }

 private:
  struct object {
    void* const* methods;
    stand_in_dxgi* owner;
  };
  struct adapter : object {
    card facts;
  };

  static ULONG release(object* self) { return self == &self->owner->factory_ ? 0 : --self->owner->held_; }

  static HRESULT adapter_by_luid(object* self, LUID luid, REFIID /*kind*/, void** found) {
    auto& all = self->owner->adapters_;
    const auto match = std::ranges::find(all, luid.LowPart, [](const adapter& each) { return each.facts.luid; });
    if (match == all.end()) return DXGI_ERROR_NOT_FOUND;
    ++self->owner->held_;
    *found = &*match;
    return S_OK;
  }

  static HRESULT output(adapter* self, UINT number, void** found) {
    if (number > 0 || !self->facts.has_output) return DXGI_ERROR_NOT_FOUND;
    ++self->owner->held_;
    *found = self;
    return S_OK;
  }

  static HRESULT memory(adapter* self, UINT /*node*/, DXGI_MEMORY_SEGMENT_GROUP group,
                        DXGI_QUERY_VIDEO_MEMORY_INFO* out) {
    const segment& asked = group == DXGI_MEMORY_SEGMENT_GROUP_LOCAL ? self->facts.local : self->facts.shared;
    *out = {asked.budget, asked.used, 0, 0};
    return S_OK;
  }

  /// One serves all, since the methods that are called have different places in their interfaces.
  static void* const* table() {
    static const auto methods = [] {
      std::array<void*, 27> all{};
      all[2] = reinterpret_cast<void*>(release);
      all[7] = reinterpret_cast<void*>(output);
      all[14] = reinterpret_cast<void*>(memory);
      all[26] = reinterpret_cast<void*>(adapter_by_luid);
      return all;
    }();
    return methods.data();
  }

  object factory_{table(), this};
  std::vector<adapter> adapters_;
  int held_ = 0;
};

}  // namespace moraine::test
