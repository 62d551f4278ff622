// A picture's encoder by itself: its rows, which files suit a model, and what it adds to a plan.
#include "model/encoders.hpp"
#include "model/planning.hpp"
#include "moraine/cpu/backend.hpp"
#include "moraine/plan/pictures.hpp"

#ifdef MORAINE_WITH_CUDA
#include "moraine/cuda/backend.hpp"
#endif

namespace moraine::test {
namespace {

/// The rows of both pictures of the chat, made in exactly the scratch that a plan would give.
template <class Backend>
std::vector<float> encoded_rows(Backend& backend, const std::filesystem::path& path, int batch = 4096) {
  const picture_encoder encoder(path);
  const tower& model = encoder.tower();
  detail::cpu::worker_pool pool(1);
  std::vector<std::shared_ptr<std::byte>> parts;
  for (int part = 0; part < std::ssize(model.parts); ++part)
    encoder.read_part(part, parts.emplace_back(detail::cpu::backend::allocate(model.parts[part].bytes)).get(), pool);
  chat_pictures chat;
  std::vector<float> rows(at(136, model.output_width()));
  for (const int range : {0, 1}) {
    const rgb_image image = chat.pixels(range);
    const picture_work work{model,
                            image.size(),
                            image.bytes.data(),
                            &rows[at(70 * range, model.output_width())],
                            [&](int part) { return parts[part].get(); },
                            {},
                            batch};
    const std::uint64_t bytes = scratch_for(work, backend.processor());
    const auto memory = Backend::allocate(bytes);
    arena scratch(memory.get(), bytes);
    BOOST_TEST(tower_pass(backend, scratch, work).run());
  }
  return rows;
}

void compare_rows(const std::string& what, const std::vector<float>& got, const std::vector<float>& expected,
                  double most) {
  BOOST_REQUIRE_EQUAL(got.size(), expected.size());
  differences errors;
  errors.add(0, got, expected.data(), most);
  errors.check(what, {most, most});
}

template <class Backend>
void check_encoder_rows(Backend& backend) {
  const double most = backend.processor().gpu() ? 0.01 : 5e-5;
  for (const seeing_model& each : {seeing_qwen4exp, seeing_qwen35moe}) {
    const auto expected = each.chat().array<float>("image_rows").values;
    for (const int batch : {4096, 100})
      compare_rows(message(each.name, ", batch ", batch), encoded_rows(backend, each.encoder(), batch), expected, most);
  }

  encoder_copy copy(seeing_qwen35moe.encoder());
  for (auto& [name, own] : copy.tensors)
    own.in_q8_0 = own.shape[0] % group_size == 0 && own.shape[1] > 1 && name != "v.position_embd.weight";
  const auto quantized = encoded_rows(backend, copy.write());
  for (auto& [name, own] : copy.tensors) own.in_q8_0 = false;
  compare_rows("Q8_0 and its values in F32", quantized, encoded_rows(backend, copy.write()), most);
  compare_rows("Q8_0", quantized, seeing_qwen35moe.chat().array<float>("image_rows").values, 0.25);
}

/// One hidden value is far beyond F16, and a small weight brings it back. A bias of that product must do the same.
template <class Backend>
void check_outlier(Backend& backend) {
  constexpr float value = 0x1p18F, weight = 0x1p-16F;
  encoder_copy copy(seeing_qwen35moe.encoder());
  auto &up = copy.tensors["v.blk.0.ffn_up.weight"], &down = copy.tensors["v.blk.0.ffn_down.weight"];
  std::fill_n(up.values.begin(), up.shape[0], 0.F);
  for (int row = 0; row < down.shape[1]; ++row) down.values[row * down.shape[0]] = row == 0 ? weight : 0;
  copy.tensors["v.blk.0.ffn_up.bias"].values[0] = value;
  const auto with_outlier = encoded_rows(backend, copy.write());
  down.values[0] = copy.tensors["v.blk.0.ffn_up.bias"].values[0] = 0;
  copy.tensors["v.blk.0.ffn_down.bias"].values[0] += value * weight;
  compare_rows("an outlier", with_outlier, encoded_rows(backend, copy.write()), 0.01);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(cpu)
BOOST_AUTO_TEST_CASE(encoder_rows) {
  using enum detail::cpu::instruction_set;
  for (const auto set : {portable, avx2, avx512_vnni}) {
    if (!supported(set)) continue;
    detail::cpu::backend backend(2, set);
    check_encoder_rows(backend);
    check_outlier(backend);
  }
}
BOOST_AUTO_TEST_SUITE_END()

#ifdef MORAINE_WITH_CUDA
BOOST_AUTO_TEST_SUITE(gpu)
BOOST_AUTO_TEST_CASE(encoder_rows) {
  cuda::backend backend(0);
  check_encoder_rows(backend);
  check_outlier(backend);
}
BOOST_AUTO_TEST_SUITE_END()
#endif

BOOST_AUTO_TEST_SUITE(encoders)

BOOST_AUTO_TEST_CASE(one_that_does_not_suit_is_refused_by_name) {
  const gguf::model model = seeing_qwen4exp.open();
  const auto refused = [&](const gguf::model& of, const std::filesystem::path& path, std::string_view why) {
    check_refused<error>([&] { find_encoder(of, path); }, {path.filename().string(), why});
  };
  refused(model, seeing_qwen35moe.encoder(), "its rows have 128 values, and the model's have 256");
  refused(model, model.path(), "not a picture encoder");
  refused(gguf::model(fixture("other-tiny/qwen3-tiny-f16.gguf")), seeing_qwen35moe.encoder(), "the model is qwen3");
  hollow_model other_axes;
  other_axes.set("rope.dimension_sections", std::vector<std::int32_t>{16, 8, 8, 0});
  refused(other_axes.open(), seeing_qwen4exp.encoder(), "three axes");

  const auto changed = [&](std::string_view why, const std::function<void(encoder_copy&)>& change) {
    encoder_copy copy(seeing_qwen35moe.encoder());
    change(copy);
    refused(seeing_qwen35moe.open(), copy.write(), why);
  };
  const auto with_key = [&](const std::string& key, const auto& value) {
    changed(key, [&](encoder_copy& copy) { copy.values[key] = gguf_encode(value); });
  };
  with_key("clip.projector_type", std::string("gemma3"));
  with_key("clip.use_gelu", false);
  with_key("clip.vision.is_deepstack_layers", std::vector{false, true});
  with_key("clip.vision.attention.head_count", 2U);
  with_key("clip.vision.patch_size", 14U);
  with_key("clip.vision.image_size", 250U);
  with_key("clip.vision.block_count", 1U << 30);
  with_key("clip.vision.image_std", std::vector{0.5F, 0.F, 0.5F});
  changed("mm.2.bias", [](encoder_copy& copy) { copy.tensors.erase("mm.2.bias"); });
  changed("would go unused",
          [](encoder_copy& copy) { copy.tensors["v.pre_ln.bias"] = copy.tensors["v.post_ln.bias"]; });
  changed("implies 64 x 96",
          [](encoder_copy& copy) { copy.values["clip.vision.feed_forward_length"] = gguf_encode(96U); });
}

BOOST_AUTO_TEST_CASE(one_is_found_beside_the_model) {
  const scratch_folder folder;
  copy_file(seeing_qwen35moe.open().path(), folder / "Tiny-B-F16.gguf");
  const gguf::model model(folder / "Tiny-B-F16.gguf");
  const auto found = [&] { return find_encoder(model).encoder->path().filename().string(); };
  BOOST_TEST((!find_encoder(model).encoder && find_encoder(model).warnings.empty()));

  copy_file(seeing_qwen4exp.encoder(), folder / "mmproj-Tiny-B-F16.gguf");
  write_file(folder / "mmproj-unfinished.gguf", read_file(seeing_qwen35moe.encoder()).substr(0, 9000));
  BOOST_TEST((!find_encoder(model).encoder && find_encoder(model).warnings.size() == 2U));
  for (const char* better :
       {"mmproj-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-Tiny-A-BF16.gguf", "tiny-b.mmproj-f16.gguf"}) {
    copy_file(seeing_qwen35moe.encoder(), folder / better);
    BOOST_TEST(found() == better);
    BOOST_TEST(find_encoder(model).warnings.empty());
  }

  // A model that can take none is not told of its neighbours'.
  copy_file(fixture("other-tiny/qwen3-tiny-f16.gguf"), folder / "text.gguf");
  const found_encoder for_text = find_encoder(gguf::model(folder / "text.gguf"));
  BOOST_TEST((!for_text.encoder && for_text.warnings.empty()));
}

BOOST_AUTO_TEST_CASE(a_file_may_set_limits_and_another_file_gives_other_hashes) {
  encoder_copy copy(seeing_qwen35moe.encoder());
  copy.values["clip.vision.image_min_pixels"] = gguf_encode(8192U);
  copy.values["clip.vision.image_max_pixels"] = gguf_encode(512U * 1024);
  const picture_encoder limited(copy.write()), usual(seeing_qwen35moe.encoder());
  const auto limits = [](const picture_encoder& of, int most) {
    const auto rule = std::get<grid_rule>(of.rule(most).layout);
    return std::vector{rule.token_side, rule.min_tokens, rule.max_tokens};
  };
  BOOST_TEST(limits(limited, 4096) == std::vector({32, 8, 512}));
  BOOST_TEST(limits(usual, 4096) == std::vector({32, 64, 4096}));
  BOOST_CHECK(limited.rule(1).encoder != usual.rule(1).encoder);
  BOOST_CHECK(picture_encoder(usual.path()).rule(1).encoder == usual.rule(1).encoder);
}

/// Stored scores would take 1 GiB for 1,024 tokens, and 16 GiB for 4,096.
BOOST_FIXTURE_TEST_CASE(scratch_grows_only_with_the_tokens, flash_next) {
  const published_encoder header;
  const auto encoder = header.for_model(open());
  BOOST_TEST(encoder->tower().ram_bytes(true) / mib == 865U);
  for (const int architecture : {75, 86}) {
    const auto scratch = [&](int tokens) {
      return picture_needs{encoder.get(), tokens}.scratch_bytes({architecture, 48});
    };
    BOOST_TEST(scratch(1024) < 220 * mib);
    BOOST_TEST(scratch(4096) < 370 * mib);
    BOOST_TEST(scratch(16384) < 950 * mib);
    for (const image_size shape : {image_size{32, 32}, {2048, 2048}, {32, 32 * 4096}, {1920, 1088}})
      BOOST_TEST(scratch_for({encoder->tower(), shape}, {architecture, 48}) <= scratch(4096));
  }
}

BOOST_FIXTURE_TEST_CASE(text_pays_nothing_for_an_encoder, flash_next) {
  const auto file = open();
  const published_encoder header;
  const auto encoder = header.for_model(file);
  for (const auto [vram, ram] : {std::array{6, 23}, {12, 64}, {80, 64}}) {
    const machine host = with_card(vram * gib, 86, ram * gib);
    const plan text = granted(file, host, {.context = 40960});
    const plan seeing = granted(file, host, {.context = 40960, .encoder = encoder});
    BOOST_TEST_INFO_SCOPE(describe(seeing));
    BOOST_TEST((seeing.encoder == encoder && seeing.picture_tokens == 4096 && seeing.encoder_in_ram == (ram == 64)));
    BOOST_TEST(seeing.stages.back().expert_slots == text.stages.back().expert_slots);
    BOOST_TEST(seeing.predicted_token_ms <= 1.01 * text.predicted_token_ms);
    BOOST_TEST(describe(seeing).find("Pictures up to 4096 tokens") != std::string::npos);
  }
  BOOST_TEST(granted(file, without_card(), {.encoder = encoder}).picture_tokens == 1024);
  BOOST_TEST(granted(file, with_card(12 * gib), {.context = 2048, .encoder = encoder}).picture_tokens == 1024);
  BOOST_TEST(!granted(file, with_card(12 * gib), {.pictures = false, .encoder = encoder}).encoder);
}

BOOST_FIXTURE_TEST_CASE(only_a_wished_size_of_picture_can_be_why_a_plan_fails, flash_next) {
  const auto file = open();
  const published_encoder header;
  wishes wanted{.context = 8192};
  std::uint64_t low = gib, least = 16 * gib;  // The RAM that text needs, to a few MiB.
  while (least - low > 8 * mib) {
    wanted.ram = (low + least) / 2;
    try {
      make_plan(file, without_card(), wanted);
      least = *wanted.ram;
    } catch (const does_not_fit&) {
      low = *wanted.ram;
    }
  }
  wanted.encoder = header.for_model(file);
  wanted.ram = least;
  const plan without = granted(file, without_card(), wanted);
  BOOST_TEST((!without.encoder && describe(without).find("Gave up  pictures,") != std::string::npos));
  wanted.picture_tokens = 1024;
  check_refused<does_not_fit>([&] { make_plan(file, without_card(), wanted); }, {"more RAM"});
  wanted.picture_tokens = 16385;
  check_refused<unsupported>([&] { make_plan(file, without_card(), wanted); }, {"--image-max-tokens"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
