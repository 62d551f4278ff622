#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <random>

#include "api/loading.hpp"
#include "moraine/os/process.hpp"
#include "strata/config.hpp"
#include "support/fixtures.hpp"
#include "support/mutate.hpp"
#include "support/system.hpp"

namespace moraine::server {
namespace {

using numbers = std::vector<int>;
using detail::mib;

constexpr std::string_view small_card = R"({
  "exe": "D:\\Strata\\engine\\strata.exe", "cwd": "D:\\Strata", "tokenizer": "pack\\tokenizer", "model_name": "flash",
  "log": "strata.log", "lib_dirs": [], "port": 8081, "gpu": 0, "gpus_asked": true, "draft_vocab": "en",
  "args": ["--pack", "pack", "--native", "my models\\a-00001-of-00002.gguf", "--ple-gguf", "b.gguf",
    "--expert-profile", "data\\expert-profile.bin", "--expert-cache", "auto", "--prefill", "auto", "--spec", "4",
    "--max-context", "81920", "--mmap-experts", "--kv", "k8v4", "--vram-reserve-mib", "150", "--spec-min-p", "0.5",
    "--adapt-every", "1", "--adapt-swaps", "80", "--adapt-decay", "0.97"]
})";

struct config_reader {
  test::scratch_folder folder;
  strata_source source{.file = folder / "strata-test.json", .drives = {{'D', "/mnt/d"}}};
  model_settings model;
  wishes& wanted = model.engine.wishes;
  serve_options serving;
  std::string notes;

  void apply(std::string_view text) {
    test::write_file(source.file, text);
    for (const std::string& line : apply_strata_config(source, model, serving)) notes += line + '\n';
  }

  /// `args` and `keys` are JSON, each with a comma before it.
  void apply(const std::string& args, const std::string& keys) {
    model = {};
    serving = {};
    notes.clear();
    apply(R"({"args": ["--native", "/m.gguf")" + args + "]" + keys + "}");
  }

  bool noted(std::string_view words) const { return notes.find(words) != notes.npos; }
};

BOOST_FIXTURE_TEST_SUITE(strata_tests, config_reader)

BOOST_AUTO_TEST_CASE(a_config_from_windows_is_translated) {
  std::string saved = "\xEF\xBB\xBF";
  for (const char letter : small_card) saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  apply(saved);
  BOOST_TEST(model.engine.model == folder / "/mnt/d/Strata/my models/a-00001-of-00002.gguf");
  BOOST_TEST(wanted.devices == numbers{0});
  BOOST_TEST(wanted.context.value() == 81920);
  BOOST_TEST((wanted.kv == kv_format::k8v4));
  BOOST_TEST(wanted.vram_reserve.value() == 150 * mib);
  BOOST_TEST((!wanted.prefill_batch && !wanted.kv_resident && !model.profile.initial && !model.engine.chat_template));
  BOOST_TEST(serving.port == 8081);
  BOOST_TEST(serving.model_id.value() == "flash");
  for (const auto* name : {" exe", " --pack", " --spec ", " --adapt-decay", " gpus_asked", "expert-profile.bin"}) {
    BOOST_TEST(noted(name), name);
  }
  BOOST_TEST((!noted("warning") && !noted("--max-context")), notes);
}

BOOST_AUTO_TEST_CASE(drafts_follow_the_config) {
  test::write_file(folder / "head.gguf", "");
  apply(R"(, "--spec", "4", "--mtp", "head.gguf")", "");
  BOOST_TEST((wanted.drafts && wanted.draft_head && model.engine.draft_head == folder / "head.gguf"));
  apply(R"(, "--mtp", "mtp/rt")", R"(, "mtp": false)");
  BOOST_TEST((wanted.drafts && !wanted.draft_head && !model.engine.draft_head && noted("mtp-*.gguf")));
  apply(R"(, "--spec", "0")", "");
  BOOST_TEST(!wanted.drafts);
  source.given = {"--draft"};
  apply(R"(, "--spec", "0")", R"(, "mtp": false)");
  BOOST_TEST((wanted.drafts && wanted.draft_head));
}

BOOST_AUTO_TEST_CASE(pictures_follow_the_config) {
  const std::string vision = R"(, "vision": {"exe": "eyes.exe", "mmproj": "eyes\\a.gguf", "max_tokens": 512})";
  apply("", vision);
  BOOST_TEST((wanted.pictures && !model.engine.mmproj && noted("there is no")), notes);
  test::write_file(folder / "eyes/a.gguf", "");
  apply(R"(, "--vision")", vision);
  BOOST_TEST((model.engine.mmproj == folder / "eyes/a.gguf" && wanted.picture_tokens == 512));
  BOOST_TEST(notes == "note: ignored vision.exe\n");
  apply("", R"(, "vision": false)");
  BOOST_TEST(!wanted.pictures);
  test::check_refused<error>([&] { apply("", R"(, "vision": {"max_tokens": "many"})"); }, {"vision.max_tokens"});
  for (const auto* flag : {"--mmproj", "--model"}) {
    source.given = {flag, "--image-max-tokens"};
    apply("", vision);
    BOOST_TEST((!model.engine.mmproj && !wanted.picture_tokens), flag);
  }
}

BOOST_AUTO_TEST_CASE(the_command_line_wins_and_spares_a_path_that_cannot_be_used) {
  source.drives.clear();
  test::check_refused<error>([&] { apply(small_card); }, {"strata-test.json", "--native", "drive D:", "--model"});

  source.given = {"--model", "--kv", "--context", "--vram-reserve", "--port", "--device"};
  wanted = {.devices = {cpu_device}, .vram_reserve = 0, .context = 99};
  apply(small_card);
  BOOST_TEST((model.engine.model.empty() && wanted.kv == kv_format::f16 && wanted.devices == numbers{cpu_device}));
  BOOST_TEST((wanted.context == 99 && wanted.vram_reserve == 0U && serving.port == 8080));
}

BOOST_AUTO_TEST_CASE(flags_may_be_joined_and_hand_edits_win) {
  for (const auto* edit :
       {R"("--kv-resident", "32768", "--prefill", 6400)", R"("--kv-resident=32768", "--prefill 6400")",
        R"("--kv-resident 32768  --new a -1 --prefill \"6400\" ")"}) {
    apply(R"(, "--prefill", "auto:512", "--kv", "fp16")", std::string(R"(, "user_args": [)") + edit + "]");
    BOOST_TEST((wanted.kv_resident == 32768 && wanted.prefill_batch == 6400), edit);
  }
}

BOOST_AUTO_TEST_CASE(cards_come_in_three_spellings) {
  for (const std::string cards : {R"([2, 0])", R"("2,0")", R"("2, 0")"}) {
    apply(R"(, "--vram-reserve-mib", "100", "--vram-reserve-later-mib", "300")",
          R"(, "layer_split": [24], "gpu": )" + cards);
    BOOST_TEST(wanted.devices == (numbers{2, 0}));
    BOOST_TEST(wanted.layer_split == numbers{24});
    BOOST_TEST(wanted.vram_reserve.value() == 300 * mib);
  }
  wanted = {.vram = {mib}};
  apply(test::read_file(source.file));
  BOOST_TEST((wanted.devices.empty() && wanted.layer_split.empty() && noted("gpu") && noted("layer split")));
}

BOOST_AUTO_TEST_CASE(relative_paths_start_at_the_config_without_a_cwd) {
  test::write_file(folder / "words/chat_template.jinja", "{{ 1 }}");
  test::write_file(folder / "first.bin", "");
  apply(R"(, "--native", "m.gguf", "--expert-profile", "first.bin")",
        R"(, "tokenizer": "words", "expert_profile_save": "d:/later.bin", "expert_profile_save_every": 0.5)");
  BOOST_TEST(model.engine.model == folder / "m.gguf");
  BOOST_TEST(model.engine.chat_template.value() == folder / "words/chat_template.jinja");
  BOOST_TEST(model.profile.initial.value() == folder / "first.bin");
  BOOST_TEST(model.profile.learned.value() == folder / "/mnt/d/later.bin");
  BOOST_TEST(model.engine.ranking_interval.value().count() == 30'000);
}

BOOST_AUTO_TEST_CASE(what_shapes_answers_is_honoured) {
  apply(R"(, "--rope-scaling", "yarn", "--rope-freq-scale", "0.25", "--pool-workers", "5")",
        R"(, "reasoning_effort": "low", "sampling": {"top_k": 5, "repeat_penalty": 2, "penalty_last_n": 64})");
  BOOST_TEST((wanted.yarn_factor == 4.0 && wanted.threads == 6 && notes.empty()));
  BOOST_TEST(boost::json::serialize(serving.request_defaults) ==
             R"({"top_k":5,"repeat_penalty":2,"repeat_last_n":64,"reasoning_effort":"low"})");
  apply("", R"(, "reasoning_budget_tokens": 900, "return_progress": true)");
  BOOST_TEST(boost::json::serialize(serving.request_defaults) ==
             R"({"reasoning_budget_tokens":900,"return_progress":true})");
}

BOOST_AUTO_TEST_CASE(what_cannot_be_honoured_is_refused_or_warned_about) {
  const auto refused = [&](const std::string& args, const std::string& keys, std::string_view name) {
    test::check_refused<error>([&] { apply(args, keys); }, {"strata-test.json", name});
  };
  refused(R"(, "--control-vector-scaled", "v.gguf", "0.5")", "", "--control-vector-scaled");
  refused(R"(, "--embd-gguf=e.gguf")", "", "--embd-gguf");
  refused(R"(, "--rope-scaling", "linear", "--rope-scale", "2")", "", "--rope-scaling");
  refused("", R"(, "reasoning_effort": "utmost")", "reasoning_effort");
  refused(R"(, "--kv", "q5_0")", "", "k8v4");
  refused(R"(, "--max-context", "--kv", "int8")", "", "--max-context");
  refused("", R"(, "backend": "hip")", "hip");
  refused("", R"(, "port": 70000)", "port");
  refused("", R"(, "idle_unload_s": -1)", "idle_unload_s");
  refused("", R"(, "user_args": "--kv int8")", "user_args");
  refused("", R"(, "sampling": {"top_p": 7})", "top_p");
  refused("", ",\n\n,", "line 3");

  apply(R"(, "--prompt-cache", "0")", R"(, "before_load": "x", "max_queue": 4, "vram_elastic": false)");
  for (const std::string name : {"--prompt-cache", "before_load", "max_queue"}) {
    BOOST_TEST(noted("warning: ignored " + name), name);
  }
  BOOST_TEST(!noted("vram_elastic"));
}

BOOST_AUTO_TEST_CASE(the_keys_about_unloading_are_honoured) {
  const std::string keys = R"(, "lazy_load": true, "idle_unload_s": 90.5, "min_free_vram_mib": 6000)";
  apply("", keys);
  BOOST_TEST((model.engine.start_unloaded && serving.idle_unload == std::chrono::seconds(91) && notes.empty()));
  plan chosen;
  chosen.stages.resize(2);
  chosen.stages[1].gpu = imagined_gpu(86, 6000 * mib);
  BOOST_CHECK_NO_THROW(require_free_vram(chosen, serving.least_free_vram));
  chosen.stages[1].gpu = imagined_gpu(86, 5999 * mib);
  test::check_refused<does_not_fit>([&] { require_free_vram(chosen, serving.least_free_vram); }, {"5999", "6000"});

  apply("", R"(, "lazy_load": false, "idle_unload_s": 0)");
  BOOST_TEST((!model.engine.start_unloaded && !serving.idle_unload));
  source.given = {"--idle-unload"};
  apply("", keys);
  BOOST_TEST(!serving.idle_unload.has_value());
}

BOOST_AUTO_TEST_CASE(keys_and_lists_are_honoured_and_no_key_is_shown) {
  using words = std::vector<std::string>;
  const std::string guards = R"(, "api_key": ["secret", "b"], "allowed_hosts": ".Example.com, pc",
      "trusted_origins": ["https://a.example/"], "cors_origins": "http://localhost:3000")";
  apply("", guards);
  BOOST_TEST(serving.access.keys == (words{"secret", "b"}));
  BOOST_TEST(serving.access.hosts == (words{".example.com", "pc"}));
  BOOST_TEST(serving.access.origins == (words{"https://a.example", "http://localhost:3000"}));
  BOOST_TEST((!serving.keyless && notes.empty()), notes);

  apply("", R"(, "api_key": "none")");
  BOOST_TEST((serving.keyless && serving.access.keys.empty()));
  apply("", R"(, "api_key": "", "env": {"STRATA_API_KEY": "inner"})");
  BOOST_TEST(serving.access.keys == words{"inner"});

  apply("", R"(, "api_key": false, "env": {"STRATA_API_KEY": false}, "model_name": false, "allowed_hosts": false)");
  BOOST_TEST((serving.access.keys.empty() && !serving.keyless && !serving.model_id && serving.access.hosts.empty()));
  for (const std::string odd : {"true", "0", "{}", "[true]", R"(["a", null])", R"({"key": "secret"})", "1.5"}) {
    test::check_refused<error>([&] { apply("", R"(, "api_key": )" + odd); }, {"api_key", "must be a string"});
  }

  source.environment = {{"STRATA_API_KEY", "outer"}, {"STRATA_MAX_BODY_MIB", "3"}};
  apply("", R"(, "api_key": "none")");
  BOOST_TEST((serving.access.keys == words{"outer"} && !serving.keyless && serving.limits.body_bytes == 3 * mib));
  source.environment = {{"STRATA_API_KEY", ""}};
  test::check_refused<error>([&] { apply("", guards); }, {"STRATA_API_KEY", "empty"});
}

BOOST_AUTO_TEST_CASE(slots_and_saved_conversations_are_honoured) {
  apply(R"(, "--conversation-cache-mib", "100")", R"(, "parallel": 3, "slot_save_path": "/saved")");
  BOOST_TEST((wanted.sequences == 3 && wanted.prefix_ram == 100 * mib));
  BOOST_TEST(model.engine.prefix_folder.value() == folder / "/saved/moraine");
  apply(R"(, "--batch", "2")", R"(, "parallel": 3)");
  BOOST_TEST(wanted.sequences == 2);
  apply(R"(, "--batch", "0")", "");
  BOOST_TEST(wanted.sequences == 1);
}

BOOST_AUTO_TEST_CASE(caps_on_the_experts_are_honoured) {
  apply(R"(, "--expert-cache", "1200", "--resident-budget-gib", "10")", "");
  BOOST_TEST((wanted.vram_experts == 1200 && wanted.expert_ram == 10 * 1024 * mib));
  apply(R"(, "--expert-cache", "1200")", R"(, "expert_cache": "auto")");
  BOOST_TEST((!wanted.vram_experts && !wanted.expert_ram));
}

BOOST_AUTO_TEST_CASE(on_windows_a_path_is_itself, *boost::unit_test::enable_if<test::built_for_windows>()) {
  const drive_map drives = detail::os::windows_drives();
  BOOST_TEST(local_path(R"(c:\a b\模型.gguf)", drives) == R"(C:\a b\模型.gguf)");
  BOOST_TEST(local_path(R"(\\?\C:\a)", drives) == R"(C:\a)");
  BOOST_TEST(local_path(R"(\\server\share\a)", drives).string() == R"(\\server\share\a)");
  test::check_refused<unsupported>([&] { local_path(R"(Q:\a)", drives); }, {"drive Q:"});
}

BOOST_AUTO_TEST_CASE(drives_are_found_in_the_mount_table, *boost::unit_test::enable_if<!test::built_for_windows>()) {
  test::write_file(folder / "mounts", R"(/dev/sdc / ext4 rw 0 0
C:\134Program\040Files\134Docker /Docker/host 9p rw,aname=drvfs;path=C:\Program\040Files\Docker;uid=0 0 0
C:\134 /mnt/c 9p rw,noatime,aname=drvfs;path=C:\;uid=1000;gid=1000 0 0
drvfs /my\040disks/e 9p rw,aname=drvfs;path=e:;uid=1000 0 0
F: /f drvfs rw 0 0
)");
  const drive_map drives = detail::os::windows_drives(folder / "mounts");
  BOOST_TEST((drives == drive_map{{'C', "/mnt/c"}, {'E', "/my disks/e"}, {'F', "/f"}}));
  BOOST_TEST(local_path(R"(\\?\e:\a b\c)", drives) == "/my disks/e/a b/c");
  BOOST_TEST(local_path("C://x", drives) == "/mnt/c/x");
  for (const auto* path : {R"(Z:\x)", R"(\\server\share)", R"(\x)", "C:x"}) {
    test::check_refused<unsupported>([&] { local_path(path, drives); }, {path, "Windows path"});
  }
}

BOOST_AUTO_TEST_CASE(a_damaged_config_gives_sound_settings_or_names_itself) {
  std::mt19937_64 random(11);
  const boost::json::array odd =
      boost::json::parse(R"([null, -1, 1e99, "", "--", "--kv=", [], [[]], {}, "Z:", true])").as_array();
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    boost::json::object config = boost::json::parse(small_card).as_object();
    boost::json::array& args = config["args"].as_array();
    args[random() % args.size()] = odd[random() % odd.size()];
    (config.begin() + random() % config.size())->value() = odd[random() % odd.size()];
    const std::string text = boost::json::serialize(config);
    model = {};
    try {
      apply(round % 2 ? text : test::mutate(std::string(small_card), small_card.size(), random));
      BOOST_REQUIRE(!model.engine.model.empty() && wanted.context.value_or(1) > 0 && wanted.devices.size() <= max_gpus);
      ++accepted;
    } catch (const error& refusal) {
      BOOST_REQUIRE_MESSAGE(std::string_view(refusal.what()).starts_with(source.file.string()), refusal.what());
    }
  }
  BOOST_TEST((accepted > 200 && accepted < 1800), accepted);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace moraine::server
