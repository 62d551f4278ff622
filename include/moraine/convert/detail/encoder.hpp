// The picture encoder of an `idefics3` checkpoint, such as SmolVLM. It gets a GGUF file of its own.
#pragma once

#include "moraine/convert/detail/recipes.hpp"

namespace moraine::detail::convert {

inline bool has_encoder(const json_field& config) { return config["model_type"].text() == "idefics3"; }

inline json_field text_config_of(const json_field& config) {
  return has_encoder(config) ? config["text_config"] : config;
}

struct encoder_shape {
  explicit encoder_shape(const json_field& config) {
    const json_field tower = config["vision_config"];
    if (tower["hidden_act"].text_or("gelu_pytorch_tanh") != "gelu_pytorch_tanh") tower["hidden_act"].refuse();
    if (tower["num_channels"] && read_extent(tower["num_channels"]) != 3) tower["num_channels"].refuse();
    layers = read_extent(tower["num_hidden_layers"]);
    width = read_extent(tower["hidden_size"]);
    ffn_width = read_extent(tower["intermediate_size"]);
    heads = tower["num_attention_heads"].integer(1, width);
    tile_side = read_extent(tower["image_size"]);
    patch_side = tower["patch_size"].integer(1, tile_side);
    window = config["scale_factor"].integer(1, 64);
    out_width = read_extent(config["text_config"]["hidden_size"]);
    epsilon = tower["layer_norm_eps"].positive_or(1e-6F);
  }

  std::int64_t layers, width, ffn_width, heads, tile_side, patch_side;
  std::int64_t window;  ///< So many patches across and down make one token.
  std::int64_t out_width;
  float epsilon;
};

/// `processor` is preprocessor_config.json.
inline void add_encoder_keys(gguf_values& values, const encoder_shape& encoder, const json_field& processor) {
  constexpr int lanczos = 1;
  for (const char* step : {"do_resize", "do_image_splitting", "do_rescale", "do_normalize"}) {
    if (!processor[step].flag_or(true)) processor[step].refuse();
  }
  if (processor.optional<int>("resample").value_or(lanczos) != lanczos) processor["resample"].refuse();
  if (processor["rescale_factor"].positive_or(1.0F / 255) != 1.0F / 255) processor["rescale_factor"].refuse();
  if (const json_field side = processor["max_image_size"]["longest_edge"]; read_extent(side) != encoder.tile_side) {
    side.refuse("it must be the encoder's image_size");
  }

  const std::string prefix = "clip.vision.";
  const auto count = [&](const char* key, std::int64_t value) { values[prefix + key] = encode_count(value); };
  values["general.architecture"] = gguf_encode(std::string("clip"));
  values["general.type"] = gguf_encode(std::string("mmproj"));
  values["clip.projector_type"] = gguf_encode(std::string("idefics3"));
  values["clip.has_vision_encoder"] = values["clip.use_gelu"] = gguf_encode(true);
  count("block_count", encoder.layers);
  count("embedding_length", encoder.width);
  count("feed_forward_length", encoder.ffn_width);
  count("attention.head_count", encoder.heads);
  count("image_size", encoder.tile_side);
  count("patch_size", encoder.patch_side);
  count("projector.scale_factor", encoder.window);
  count("projection_dim", encoder.out_width);
  count("preproc_image_size", read_extent(processor["size"]["longest_edge"]));
  values[prefix + "attention.layer_norm_epsilon"] = gguf_encode(encoder.epsilon);
  for (const char* key : {"image_mean", "image_std"}) {
    const auto colours = processor[key].as<std::vector<float>>();
    if (colours.size() != 3) processor[key].fail("must have three numbers");
    values[prefix + key] = gguf_encode(colours);
  }
}

inline std::vector<recipe> encoder_recipes(safetensors& weights, const encoder_shape& encoder, format_id type) {
  const std::string root = "model.vision_model.";
  const std::int64_t width = encoder.width, patch = encoder.patch_side, across = encoder.tile_side / patch;
  recipe_book book(weights, type);
  const auto add_exact = [&](const std::string& to, const std::string& from, const extents& shape) {
    book.add(to + ".weight", from + ".weight", shape, format_id::f32);
    book.add(to + ".bias", from + ".bias", {width}, format_id::f32);
  };
  add_exact("v.patch_embd", root + "embeddings.patch_embedding", {width, 3, patch, patch});
  book.add("v.position_embd.weight", root + "embeddings.position_embedding.weight", {across * across, width},
           format_id::f32);
  for (std::int64_t layer = 0; layer < encoder.layers; ++layer) {
    const std::string to = message("v.blk.", layer, "."), from = message(root, "encoder.layers.", layer, ".");
    add_exact(to + "ln1", from + "layer_norm1", {width});
    for (const char* part : {"q", "k", "v", "out"}) {
      book.add_linear(message(to, "attn_", part), message(from, "self_attn.", part, "_proj"), {width, width}, true);
    }
    add_exact(to + "ln2", from + "layer_norm2", {width});
    book.add_linear(to + "ffn_up", from + "mlp.fc1", {encoder.ffn_width, width}, true);
    book.add_linear(to + "ffn_down", from + "mlp.fc2", {width, encoder.ffn_width}, true);
  }
  add_exact("v.post_ln", root + "post_layernorm", {width});
  book.add_linear("mm.model.fc", "model.connector.modality_projection.proj",
                  {encoder.out_width, encoder.window * encoder.window * width}, false);
  return std::move(book).recipes();
}

}  // namespace moraine::detail::convert
