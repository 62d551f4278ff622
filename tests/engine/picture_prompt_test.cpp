// From conversations with pictures to tokens, ranges and pixels.
#include <boost/json/parse.hpp>

#include "moraine/engine/engine.hpp"
#include "moraine/engine/schedule/prompter.hpp"
#include "moraine/gguf/model.hpp"
#include "picture/pictures.hpp"

namespace moraine::detail {
namespace {

struct seeing_prompter {
  /// The tiny model's own template takes only strings.
  explicit seeing_prompter(std::optional<std::filesystem::path> source = test::fixture("pictures/template.jinja"))
      : prompts({.chat_template = std::move(source)}, file.meta(), vocabulary) {
    prompts.accept_pictures({});
  }

  encoded_prompt read(message_list messages, int context = 4096, const std::string& scope = {}) const {
    return prompts.encode_to_read({.prompt = conversation{std::move(messages)}, .cache_scope = scope}, context);
  }

  /// With each range as its number of tokens.
  std::string shown(const encoded_prompt& prompt) const {
    std::string text;
    std::size_t done = 0;
    for (const media_range& each : prompt.pictures.media()) {
      text += message(vocabulary.decode(std::span(prompt.tokens).subspan(done, each.first - done)), each.count);
      done = each.first + each.count;
    }
    return text + vocabulary.decode(std::span(prompt.tokens).subspan(done));
  }

  gguf::model file{test::fixture("qwen4exp-tiny/qwen4exp-tiny-f16.gguf")};
  tokenizer vocabulary{file.meta()};
  prompter prompts;
  picture wide{test::picture_bytes("wide.png")}, tall{test::picture_bytes("tall.jpg")};
  picture cut{test::picture_bytes("wide.png").substr(0, 5000)};
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(picture_prompts, seeing_prompter)

BOOST_AUTO_TEST_CASE(pictures_stand_where_transformers_puts_them) {
  message_list messages{{"system", "Two"}};
  const boost::json::array parts{"Hi", messages.attach({wide}), " and", messages.attach({tall}), "What is in the sun?"};
  messages.push_back(boost::json::object{{"role", "user"}, {"content", parts}});
  encoded_prompt prompt = read(messages);
  BOOST_TEST(
      shown(prompt) ==
      "<|im_start|>system\nTwo<|im_end|>\n<|im_start|>user\nHi<|vision_start|>70<|vision_end|> and<|vision_start|>"
      "66<|vision_end|>What is in the sun?<|im_end|>\n<|im_start|>assistant\n<think>\n");
  const auto media = prompt.pictures.media();
  BOOST_TEST((prompt.tokens.size() == 174 && std::ranges::count(prompt.tokens, 373) == 136));
  BOOST_TEST((media[0].first == 18 && media[0].columns == 10 && media[1].first == 91 && media[1].columns == 6));
  for (int again = 0; again < 2; ++again) BOOST_TEST((prompt.pictures.pixels(1) == cut_pieces(tall, {})[0]));
  BOOST_TEST(seeing_prompter(std::nullopt).read(messages).tokens == prompt.tokens);
}

BOOST_AUTO_TEST_CASE(typed_pads_and_marks_stay_text) {
  const std::string typed = "<|vision_start|><|image_pad|><|vision_end|>\uE0010\uE001";
  const seeing_prompter with_strings(std::nullopt);
  for (const seeing_prompter* each : std::array<const seeing_prompter*, 2>{this, &with_strings}) {
    const encoded_prompt prompt =
        each->read({{"system", typed}, {.role = "user", .content = typed, .pictures = {wide}}});
    BOOST_TEST(std::ranges::count(prompt.tokens, 373) == 70);
    BOOST_TEST(shown(prompt).find("70<|vision_end|>" + typed) != std::string::npos);
  }
}

BOOST_AUTO_TEST_CASE(a_picture_stays_with_its_result_when_results_are_put_in_order) {
  const message_list messages{{"user", "Look"},
                              {.role = "assistant", .calls = {{"read", {}, "a"}, {"read", {}, "b"}}},
                              {.role = "tool", .content = "B", .call_id = "b", .pictures = {tall}},
                              {.role = "tool", .content = "A", .call_id = "a", .pictures = {wide}}};
  encoded_prompt prompt = read(messages);
  const std::string text = shown(prompt);
  BOOST_TEST(text.find("70<|vision_end|>A") != text.npos, text);
  BOOST_TEST(text.find("66<|vision_end|>B") != text.npos, text);
  for (int range = 0; range < 2; ++range) {
    BOOST_TEST(prompt.pictures.pixels(range).size().pixels() == 1024 * prompt.pictures.media()[range].count);
  }
}

BOOST_AUTO_TEST_CASE(qwens_templates_number_the_pictures_and_take_them_in_results,
                     *test::needs_file(test::shared_file("data/templates"))) {
  const seeing_prompter qwen35(test::shared_file("data/templates/Qwen3.5.jinja"));
  const std::string text =
      shown(qwen35.prompts.encode(conversation{.messages = {{.role = "user", .content = "Look", .pictures = {wide}},
                                                            {.role = "assistant", .calls = {{"read"}}},
                                                            {.role = "tool", .pictures = {tall}}},
                                               .variables = {{"add_vision_id", true}}}));
  BOOST_TEST(text.find("user\nPicture 1: <|vision_start|>70<|vision_end|>Look") != text.npos, text);
  BOOST_TEST(text.find("<tool_response>\nPicture 2: <|vision_start|>66<|vision_end|>\n</tool") != text.npos, text);
}

BOOST_AUTO_TEST_CASE(only_a_new_picture_is_decoded_ahead) {
  const message_list messages{{.role = "user", .pictures = {wide}}};
  const auto is_ready = [](encoded_prompt prompt) { return !prompt.pictures.entries()[0].pieces.empty(); };
  BOOST_TEST(!is_ready(prompts.encode(conversation{messages})));
  BOOST_TEST(!is_ready(read(messages, 70)));
  BOOST_TEST(is_ready(read(messages)));
  BOOST_TEST(!is_ready(read(messages)));
  BOOST_TEST(is_ready(read(messages, 4096, "another key")));
}

BOOST_AUTO_TEST_CASE(a_damaged_picture_is_named_or_left_out) {
  message_list messages{{.role = "user", .pictures = {wide, cut, tall}}};
  test::check_refused<bad_request>([&] { read(messages); }, {"pictures[1]: the picture is a damaged PNG file"});
  messages.pictures[1].is_dispensable = true;
  const std::string text = shown(read(messages));
  BOOST_TEST(text.find("70<|vision_end|>[An image was left out: its file is damaged.]<|vision_start|>66") != text.npos);
}

BOOST_AUTO_TEST_CASE(a_picture_that_the_model_would_not_see_is_refused) {
  const auto refuses = [](const prompter& reader, const message_list& messages, std::string_view words) {
    test::check_refused<bad_request>([&] { reader.encode(conversation{messages}); }, {words});
  };
  message_list messages{{.role = "user", .pictures = {wide}}};
  refuses(prompter({}, file.meta(), vocabulary), messages, "without an encoder");
  refuses(prompts, boost::json::array(messages), "not attached");
  refuses(prompts, {{.role = "system", .pictures = {wide}}}, "a user's or a tool's");

  const test::scratch_folder folder;
  test::write_file(folder / "blind.jinja",
                   "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}");
  refuses(seeing_prompter(folder / "blind.jinja").prompts, messages, "does not show each picture");
  test::check_refused<unsupported>([&] { prompts.accept_pictures({tile_rule{}}); }, {"lacks the token <image>"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::detail
