#pragma once

#include "moraine/check/layers.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/plan/pictures.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/cuda/backend.hpp"
#endif

namespace moraine {
namespace detail {
namespace {

/// Waves of another length in each colour.
std::vector<std::uint8_t> made_up_picture(image_size size) {
  std::vector<std::uint8_t> bytes;
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (const double length : {5, 13, 37})
        bytes.push_back(static_cast<std::uint8_t>(128 + 100 * std::sin(x / length) * std::cos(y / length / 2)));
    }
  }
  return bytes;
}

/// Of a picture of 20 tokens.
template <class Backend>
std::vector<float> encoded_rows(Backend& backend, const picture_encoder& encoder, int threads) {
  constexpr int across = 5, down = 4;
  const tower& model = encoder.tower();
  const image_size size{.width = across * model.token_side(), .height = down * model.token_side()};
  const std::vector<std::uint8_t> pixels = made_up_picture(size);
  cpu::worker_pool readers(threads);
  const std::array<os::pages, tower::buffers> buffers{os::pages(model.buffer_bytes(0)),
                                                      os::pages(model.buffer_bytes(1))};
  const auto weights = [&](int part) -> const std::byte* {
    std::byte* into = buffers[part % tower::buffers].data();
    encoder.read_part(part, into, readers);
    return into;
  };
  std::vector<float> rows(at(across * down, model.output_width()));
  const picture_work work{model, size, pixels.data(), rows.data(), weights};
  const std::uint64_t bytes = scratch_for(work, backend.processor());
  const auto memory = Backend::allocate(bytes);
  arena scratch(memory.get(), bytes);
  tower_pass(backend, scratch, work).run();
  return rows;
}

std::vector<float> planned_rows(const plan& chosen) {
#ifdef MORAINE_WITH_CUDA
  if (const auto& card = chosen.stages.back().gpu) {
    cuda::backend gpu(card->device);
    return encoded_rows(gpu, *chosen.encoder, chosen.threads);
  }
#endif
  cpu::backend processor(chosen.threads, chosen.only_avx2 ? cpu::instruction_set::avx2 : cpu::best_instruction_set());
  return encoded_rows(processor, *chosen.encoder, chosen.threads);
}

}  // namespace
}  // namespace detail

encoder_verdict check_pictures(const plan& chosen) {
  using namespace detail;
  const std::vector<float> got = planned_rows(chosen);
  cpu::backend plain(chosen.threads, cpu::instruction_set::portable);
  return {relative_rms(got, encoded_rows(plain, *chosen.encoder, chosen.threads)), layer_trial::limit};
}

}  // namespace moraine
