// The pages and states of all stages as plain bytes, in the order of the layers.
#pragma once

#include <boost/hash2/sha2.hpp>

#include "moraine/engine/runner/sequence_memory.hpp"
#include "moraine/engine/runner/sequences.hpp"
#include "moraine/engine/runner/stage.hpp"

namespace moraine::detail {

class staged_memory final : public sequence_memory {
 public:
  staged_memory(const gguf::model& file, const plan& chosen, sequence_set& sequences,
                const std::vector<std::unique_ptr<stage>>& stages)
      : file_(file), plan_(chosen), sequences_(sequences), stages_(stages) {}

  sequence_bytes bytes() const override {
    sequence_bytes sum;
    for (const auto& each : stages_) {
      const sequence_bytes own = each->sequences().bytes();
      sum = {sum.state + own.state, sum.page + own.page};
    }
    return sum;
  }

  page_pool& pages() override { return sequences_.pages(); }

  /// Reading all weights would take minutes. Training or quantizing again changes the ends of the tensors too.
  std::string identity() const override {
    boost::hash2::sha2_256 hash;
    const auto add = [&](const std::string& text) { hash.update(text.data(), text.size() + 1); };
    add(message(static_cast<int>(plan_.kv), ' ', std::hexfloat, plan_.yarn_factor.value_or(0)));
    if (plan_.draft_head) add("with the draft head");
    for (const auto& [key, value] : file_.meta().encoded()) add(key), add(value.bytes);
    const auto for_samples = [&](const auto& visit) {
      for (const auto& tensor : file_.tensors()) {
        const std::uint64_t bytes = std::min<std::uint64_t>(tensor.bytes, 2048);
        visit(tensor, 0, bytes), visit(tensor, tensor.bytes - bytes, bytes);
      }
    };
    for_samples([&](const auto& tensor, std::uint64_t offset, auto bytes) { file_.prefetch(tensor, offset, bytes); });
    for_samples([&](const auto& tensor, std::uint64_t offset, auto bytes) {
      std::string sample(bytes, '\0');
      file_.read(tensor, offset, std::as_writable_bytes(std::span(sample)));
      add(message(tensor.name, ' ', static_cast<int>(tensor.format), ' ', tensor.bytes, ' ', sample));
    });
    return to_string(hash.result());
  }

  /// The last stage has a GPU if any has.
  std::shared_ptr<std::byte> pin(std::span<std::byte> ram) override { return stages_.back()->pin(ram); }

  void adopt(int sequence, std::span<const token> tokens, std::span<const std::int32_t> pages) override {
    sequences_.adopt(sequence, tokens, pages);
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

  const gguf::model& file_;
  const plan& plan_;
  sequence_set& sequences_;
  const std::vector<std::unique_ptr<stage>>& stages_;
};

}  // namespace moraine::detail
