// Which saved prefixes a model may use, through the public interface with tiny models.
#include <fstream>
#include <thread>

#include "moraine/convert/npy.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/engine/prefix/model_identity.hpp"
#include "moraine/gguf/model.hpp"
#include "support/fixtures.hpp"

namespace moraine::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// A copy of a model beside a prefix folder.
struct saved_model : scratch_folder {
  engine_options options{.model = path() / "model.gguf", .wishes = {.devices = {cpu_device}, .context = 128}};
  std::vector<token> prompt;
  std::vector<float> reference;  ///< The logits after it.
  std::vector<std::string> warnings;

  saved_model() {
    options.prefix_folder = path() / "prefixes";
    options.on_warning = [this](const std::string& text) { warnings.push_back(text); };
    use("other-tiny/qwen3-tiny-f16.gguf", "other-tiny/qwen3");
  }

  void use(std::string_view model, const std::string& sample) {
    copy_file(fixture(model), options.model, fs::copy_options::overwrite_existing);
    prompt = detail::read_npy<token>(fixture(sample + ".tokens.npy")).values;
    prompt.resize(80);
    const auto logits = detail::read_npy<float>(fixture(sample + ".logits.npy"));
    reference.assign(&logits.values[79 * logits.shape[1]], &logits.values[80 * logits.shape[1]]);
  }

  /// Git keeps no times, so this sets them.
  void take_released_folder(fs::file_time_type::duration newer_by) const {
    remove_all(*options.prefix_folder);
    copy(fixture("prefixes-0.1"), *options.prefix_folder);
    for (const auto& file : fs::directory_iterator(*options.prefix_folder))
      last_write_time(file, last_write_time(options.model) + newer_by);
  }

  int cached(engine& model, const std::string& scope = {}) const {
    return model.complete({.prompt = prompt, .max_tokens = 1, .cache_scope = scope}).totals.cached_tokens;
  }

  int cached(const std::string& scope = {}) const {
    engine model(options);
    return cached(model, scope);
  }

  /// Changes a weight far from both ends of its tensor, and hides that from the file's size and time.
  void change_a_weight() const {
    const auto written = last_write_time(options.model);
    const gguf::tensor changed = *gguf::model(options.model).find("blk.0.ffn_down.weight");
    std::this_thread::sleep_for(20ms);  // The system's clock for files is coarse.
    std::fstream(options.model, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(changed.offset + changed.bytes / 2))
        .write("\0\0\0\0", 4);
    last_write_time(options.model, written);
  }
};

BOOST_FIXTURE_TEST_SUITE(identities, saved_model)

BOOST_AUTO_TEST_CASE(a_copy_of_a_model_shares_its_prefixes_and_other_weights_do_not) {
  BOOST_TEST(cached() == 0);
  copy_file(options.model, path() / "copy.gguf");
  options.model = path() / "copy.gguf";
  BOOST_TEST(cached() == 79);
  change_a_weight();
  BOOST_TEST(cached() == 0);
  options.wishes.exact_weights = true;
  BOOST_TEST(cached() == 0);
  options.wishes.exact_weights = false;
  options.model = path() / "model.gguf";
  BOOST_TEST(cached() == 79);
}

BOOST_AUTO_TEST_CASE(a_model_too_large_to_read_is_known_by_its_files) {
  const auto identity = [&] { return detail::identify(gguf::model(options.model), {}, 0); };
  const auto before = identity();
  BOOST_TEST(identity().exact == before.exact);
  change_a_weight();
  BOOST_TEST(identity().sampled == before.sampled);
  BOOST_TEST(identity().exact != before.exact);
}

BOOST_AUTO_TEST_CASE(a_folder_of_the_first_release_gives_the_reference_logits) {
  for (const auto& [file, sample] : {std::pair{"other-tiny/qwen3-tiny-f16.gguf", "other-tiny/qwen3"},
                                     {"qwen4exp-tiny/qwen4exp-tiny-f16.gguf", "qwen4exp-tiny/long"}}) {
    use(file, sample);
    take_released_folder(1s);
    {
      engine model(options);
      model.logits(prompt, 1, [&](std::span<const float> row) {
        for (std::size_t i = 0; i < row.size(); ++i) BOOST_CHECK_SMALL(row[i] - reference[i], 0.04F);
      });
      BOOST_TEST(model.status().cached_tokens >= 69U);
    }
    BOOST_TEST(cached() == 79);
  }
}

BOOST_AUTO_TEST_CASE(that_folder_serves_only_older_weights_and_one_scope) {
  take_released_folder(-1s);
  BOOST_TEST(cached() == 0);

  take_released_folder(1s);
  for (const auto& file : fs::directory_iterator(*options.prefix_folder)) {
    if (!exists(fs::path(file).replace_extension(".entry"))) last_write_time(file, last_write_time(file) - 2s);
  }
  BOOST_TEST(cached() == 0);  // The entries are newer, but not the pages that they begin with.

  take_released_folder(1s);
  options.inheriting_scope = "key";
  BOOST_TEST(cached() == 0);
  BOOST_TEST(cached("other key") == 0);
  BOOST_TEST(cached("key") == 70);
  BOOST_TEST(cached("key") == 79);
  for (const auto& file : fs::directory_iterator(*options.prefix_folder))
    BOOST_TEST(read_file(file).find("other key") == std::string::npos);
}

BOOST_AUTO_TEST_CASE(that_folder_does_not_serve_a_model_with_a_key_that_was_ignored_then) {
  const std::string original = read_file(options.model);
  const auto sampled_with = [&](const std::string& key, float value) {
    // A second key pads the addition to 96 bytes, which keeps the tensors aligned.
    const auto bytes_of = [](auto number) { return std::string(reinterpret_cast<char*>(&number), sizeof number); };
    const auto pair = [&](const std::string& name) {
      return bytes_of(std::uint64_t{name.size()}) + name + bytes_of(6U) + bytes_of(value);
    };
    const std::string added = pair("qwen3." + key) + pair("general." + std::string(50 - key.size(), 'x'));
    const std::uint64_t keys = gguf::model(fixture("other-tiny/qwen3-tiny-f16.gguf")).meta().encoded().size() + 2;
    write_file(options.model, original.substr(0, 16) + bytes_of(keys) + added + original.substr(24));
    return detail::identify(gguf::model(options.model), {}).sampled;
  };
  for (const char* key : {"rope.scaling.attn_factor", "rope.scale_linear"}) {
    BOOST_TEST(!sampled_with(key, 1).empty());
    BOOST_TEST(sampled_with(key, 2).empty());
  }
  BOOST_TEST(!sampled_with("rope.scaling.factor", 2).empty());
}

BOOST_AUTO_TEST_CASE(a_load_takes_the_file_that_is_there_now) {
  engine model(options);
  cached(model);
  change_a_weight();
  last_write_time(options.model, last_write_time(options.model) + 1s);
  model.unload().get();
  BOOST_TEST(cached(model) == 0);

  std::string bytes = read_file(options.model);
  bytes.replace(bytes.find("<|im_end|>"), 10, "<|im_END|>");
  write_file(options.model, bytes);
  model.unload().get();
  check_refused<load_failed>([&] { cached(model); }, {"tokenizer", "restart"});
}

BOOST_AUTO_TEST_CASE(a_file_that_changes_under_a_request_ends_it_and_is_loaded_again) {
  use("qwen4exp-tiny/qwen4exp-tiny-f16.gguf", "qwen4exp-tiny/long");  // Its n-gram rows stay in the file.
  engine model(options);
  cached(model);
  last_write_time(options.model, last_write_time(options.model) + 1s);
  check_refused<damaged_file>([&] { model.complete({.prompt = "Hello", .max_tokens = 2}); }, {"model.gguf"});
  BOOST_TEST(cached(model) == 79);
}

BOOST_AUTO_TEST_CASE(a_deterministic_engine_says_that_it_leaves_the_folder_unused) {
  options.wishes.deterministic = true;
  cached();
  BOOST_TEST((warnings.size() == 1U && warnings.at(0).find("folder") != std::string::npos));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::test
