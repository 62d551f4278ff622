// The pages and states of all stages as plain bytes, in the order of the layers.
#pragma once

#include "moraine/engine/runner/sequence_memory.hpp"
#include "moraine/engine/runner/sequences.hpp"
#include "moraine/engine/runner/stage.hpp"

namespace moraine::detail {

class staged_memory final : public sequence_memory {
 public:
  staged_memory(sequence_set& sequences, const std::vector<std::unique_ptr<stage>>& stages)
      : sequences_(sequences), stages_(stages) {}

  sequence_bytes bytes() const override {
    sequence_bytes sum;
    for (const auto& each : stages_) {
      const sequence_bytes own = each->sequences().bytes();
      sum = {sum.state + own.state, sum.page + own.page};
    }
    return sum;
  }

  page_pool& pages() override { return sequences_.pages(); }

  /// The last stage has a GPU if any has.
  std::shared_ptr<std::byte> pin(std::span<std::byte> ram) override { return stages_.back()->pin(ram); }

  void adopt(int sequence, const prompt_view& text, std::span<const std::int32_t> pages) override {
    sequences_.adopt(sequence, text, pages);
    for (const auto& each : stages_) each->set_pages(sequence, 0, pages);
  }

  void read_state(int sequence, std::uint64_t offset, std::span<std::byte> into) override {
    copy(state_parts{sequence}, offset, into.size(),
         [&](std::byte* own, auto done, auto count) { return transfer{&into[done], own, count}; });
  }

  void write_state(int sequence, std::uint64_t offset, std::span<const std::byte> from) override {
    copy(state_parts{sequence}, offset, from.size(),
         [&](std::byte* own, auto done, auto count) { return transfer{own, &from[done], count}; });
  }

  void read_page(int page, std::byte* into) override {
    copy(page_parts{page}, 0, SIZE_MAX,
         [&](std::byte* own, auto done, auto count) { return transfer{into + done, own, count}; });
  }

  void write_page(int page, const std::byte* from) override {
    copy(page_parts{page}, 0, SIZE_MAX,
         [&](std::byte* own, auto done, auto count) { return transfer{own, from + done, count}; });
  }

  void copy_page(int from, int to) override {
    for (const auto& each : stages_) each->copy_page(from, to);
  }

  void wait() override {
    for (const auto& each : stages_) each->wait();
  }

 private:
  struct state_parts {
    int sequence;

    void operator()(const layer_state& layer, const auto& visit) const {
      for (const auto& part : layer.recurrent())
        visit(reinterpret_cast<std::byte*>(part.of(sequence)), part.size * sizeof(float));
    }
  };

  struct page_parts {
    int page;

    void operator()(const layer_state& layer, const auto& visit) const {
      for (const auto& part : layer.paged()) {
        if (part.data) visit(part.data + page * part.page_bytes(), part.page_bytes());
      }
    }
  };

  /// Makes `describe(address, done, count)` for each stretch of a range of the parts, laid end to end.
  void copy(const auto& parts, std::uint64_t offset, std::uint64_t bytes, const auto& describe) {
    std::uint64_t start = 0;
    for (const auto& each : stages_) {
      std::vector<transfer> transfers;
      for (const auto& layer : each->sequences().layers) {
        parts(layer, [&](std::byte* address, std::uint64_t size) {
          const std::uint64_t first = std::max(start, offset), end = std::min(start + size, offset + bytes);
          if (first < end) transfers.push_back(describe(address + (first - start), first - offset, end - first));
          start += size;
        });
      }
      each->copy(transfers);
    }
  }

  sequence_set& sequences_;
  const std::vector<std::unique_ptr<stage>>& stages_;
};

}  // namespace moraine::detail
