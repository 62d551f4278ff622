// The `moraine` program with a runner that fails on cue, so that recovery is tested without a GPU.
// With `--script FOLDER` after its other flags, it writes the answers that it finds there instead, and no load
// ends while there is a file `hold`.
#include <algorithm>
#include <thread>

#include "cli/command_line.hpp"
#include "moraine/engine/runner/runner.hpp"
#include "moraine/os/process.hpp"
#include "script.hpp"

namespace moraine {
namespace {

using namespace std::chrono_literals;

constexpr token lose_device = 301, stall = 302;

[[noreturn]] void hang() {
  for (;;) std::this_thread::sleep_for(1h);
}

/// Acts on a step that starts with one of the cues. Its ranking is the first token of each prompt, the latest first.
class faulty_runner final : public detail::runner {
 public:
  explicit faulty_runner(std::unique_ptr<detail::runner> real) : real_(std::move(real)) {}
  ~faulty_runner() override {
    if (lost_) hang();  // As a driver may.
  }

  int open() override { return real_->open(); }
  void close(int sequence) override { real_->close(sequence); }

  bool step(std::span<const detail::segment> segments, const detail::step_hooks& hooks) override {
    if (const auto tokens = segments.front().tokens; tokens.size() > 1) {
      lost_ = tokens.front() == lose_device;
      if (lost_) throw device_lost("an illegal memory access");
      if (tokens.front() == stall) hang();
      std::erase(ranking_, tokens.front());
      ranking_.insert(ranking_.begin(), tokens.front());
    }
    return real_->step(segments, hooks);
  }

  std::vector<int> expert_ranking() const override { return ranking_; }
  std::vector<std::string> warnings() const override { return {"this runner fails on cue"}; }

 private:
  std::unique_ptr<detail::runner> real_;
  std::vector<int> ranking_;
  bool lost_ = false;
};

class scripted_runner final : public detail::runner {
 public:
  scripted_runner(std::unique_ptr<detail::runner> real, const char* folder) : real_(std::move(real)), script_(folder) {}

  int open() override { return real_->open(); }
  void close(int sequence) override { real_->close(sequence); }
  detail::sequence_memory* memory() override { return real_->memory(); }
  expert_map experts() const override { return real_->experts(); }
  detail::expert_traffic traffic() const override { return real_->traffic(); }

  bool step(std::span<const detail::segment> segments, const detail::step_hooks& hooks) override {
    return script_.step(*real_, segments, hooks);
  }

 private:
  std::unique_ptr<detail::runner> real_;
  script script_;
};

}  // namespace
}  // namespace moraine

int main(int argc, char** argv) {
  using namespace moraine;
  detail::os::prepare_for_replacement();
  if (argc > 3 && std::string_view(argv[argc - 2]) == "--script") {
    detail::on_runner = [folder = argv[argc - 1]](std::unique_ptr<detail::runner>& model) {
      model = std::make_unique<scripted_runner>(std::move(model), folder);
      while (std::filesystem::exists(std::filesystem::path(folder) / "hold")) std::this_thread::sleep_for(10ms);
    };
    return server::run_program(argc - 2, argv, {});
  }
  detail::on_runner = [](std::unique_ptr<detail::runner>& model) {
    model = std::make_unique<faulty_runner>(std::move(model));
  };
  return server::run_program(argc, argv, {.stall_limit = 3s});
}
