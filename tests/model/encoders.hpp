// Picture encoders for tests: the fixtures' with their chat, changed copies of them, and the published one's header.
#pragma once

#include "model/hollow_model.hpp"
#include "model/session.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/vision/encoder_file.hpp"

namespace moraine::test {

struct seeing_model {
  const tiny_model& model;
  std::string name, encoder_file;

  gguf::model open() const { return gguf::model(fixture(model.folder.string()) / model.file); }
  std::filesystem::path encoder() const { return fixture("vision") / encoder_file; }
  sample chat() const { return {name, fixture("vision") / name}; }
};

inline const seeing_model seeing_qwen4exp{qwen4exp, "qwen4exp", "mmproj-qwen4exp-tiny-bf16.gguf"};
inline const seeing_model seeing_qwen35moe{qwen35moe, "qwen35moe", "mmproj-qwen35moe-tiny-f16.gguf"};

/// The two pictures of the fixtures' chat, in turn.
struct chat_pictures final : pixel_source {
  std::vector<media_range> media{{18, 70, 10, {1}}, {91, 66, 6, {2}}};
  std::atomic<int> asked = 0;

  rgb_image pixels(int range) override {
    ++asked;
    const bool wide = range % 2 == 0;
    const std::string file =
        read_file(fixture(wide ? "pictures/wide.pixel_values.npy" : "pictures/tall.pixel_values.npy"));
    auto image = rgb_image::blank(wide ? image_size{320, 224} : image_size{192, 352});
    const char* patches = file.data() + file.size() - image.bytes.size();  // (window, 2, 2, colour, 16, 16)
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < image.width; ++x) {
        const int patch = (y / 32 * (image.width / 32) + x / 32) * 4 + y / 16 % 2 * 2 + x / 16 % 2;
        for (int colour = 0; colour < 3; ++colour)
          image.row(y)[3 * x + colour] = patches[((patch * 3 + colour) * 16 + y % 16) * 16 + x % 16];
      }
    }
    return image;
  }
};

/// An encoder's file that can be changed and written again. Its tensors are F32, but for those in `in_q8_0`.
class encoder_copy {
 public:
  explicit encoder_copy(const std::filesystem::path& path) {
    const gguf::model file(path);
    values = file.meta().encoded();
    for (const gguf::tensor& each : file.tensors()) {
      std::vector<std::byte> stored(each.bytes);
      file.read(each, 0, stored);
      auto& own = tensors[each.name] = {each.shape, std::vector<float>(each.bytes / info_of(each.format).row_bytes(1))};
      decode(each.format, stored.data(), own.values);
    }
  }

  struct tensor {
    std::array<std::int64_t, 4> shape;
    std::vector<float> values;
    bool in_q8_0 = false;
  };

  gguf_values values;
  std::map<std::string, tensor> tensors;

  /// Leaves the rounded values in the tensors.
  std::filesystem::path write(const std::string& name = "mmproj.gguf") {
    std::vector<gguf::tensor> table;
    table.reserve(tensors.size());
    for (const auto& [key, own] : tensors)
      table.push_back({key, own.shape, own.in_q8_0 ? format_id::q8_0 : format_id::f32});
    gguf_writer out(folder_ / name, values, table);
    for (auto& [key, own] : tensors) {
      const std::string blocks = own.in_q8_0 ? quantized(own.values) : "";
      own.in_q8_0 ? out.write(std::as_bytes(std::span(blocks))) : out.write(std::as_bytes(std::span(own.values)));
    }
    out.commit();
    return folder_ / name;
  }

 private:
  static std::string quantized(std::span<float> all) {
    std::string blocks;
    for (; !all.empty(); all = all.subspan(group_size)) {
      const auto [lowest, highest] = std::ranges::minmax(all.first(group_size));
      const std::uint16_t scale = to_f16(std::max(-lowest, highest) / 126);
      gguf_append(blocks, scale);
      for (float& each : all.first(group_size)) {
        blocks += static_cast<char>(std::lround(each / from_f16(scale)));
        each = from_f16(scale) * static_cast<std::int8_t>(blocks.back());
      }
    }
    return blocks;
  }

  scratch_folder folder_;
};

/// The header of Flash-Next's published BF16 encoder.
struct published_encoder : hollow_model {
  published_encoder() {
    const gguf::model tiny(seeing_qwen4exp.encoder());
    values = tiny.meta().encoded();
    for (const auto& [key, value] :
         std::initializer_list<std::pair<const char*, std::uint32_t>>{{"embedding_length", 1152},
                                                                      {"block_count", 27},
                                                                      {"attention.head_count", 16},
                                                                      {"feed_forward_length", 4304},
                                                                      {"projection_dim", 2560},
                                                                      {"image_size", 768}}) {
      values[message("clip.vision.", key)] = gguf_encode(value);
    }
    const std::map<std::int64_t, std::int64_t> grown{{144, 1152}, {432, 3456}, {208, 4304}, {576, 4608}, {256, 2560}};
    tensors.clear();
    for (gguf::tensor each : tiny.tensors()) {
      for (std::int64_t& extent : each.shape) extent = grown.contains(extent) ? grown.at(extent) : extent;
      if (each.name == "v.position_embd.weight") each.shape[1] = 2304;
      each.bytes = info_of(each.format).row_bytes(each.shape[0]) * each.shape[1] * each.shape[2] * each.shape[3];
      if (!each.name.starts_with("v.blk.")) tensors.push_back(each);
      for (int block = 0; block < 27 && each.name.starts_with("v.blk.0."); ++block)
        tensors.emplace_back(each).name = message("v.blk.", block, each.name.substr(7));
    }
  }

  std::shared_ptr<const picture_encoder> for_model(const gguf::model& model) const {
    return find_encoder(model, open().path()).encoder;
  }
};

}  // namespace moraine::test
