// `moraine check`: a report on this PC, to paste into a bug report.
#include <boost/json/serialize.hpp>
#include <iostream>

#include "cli/check_report.hpp"
#include "cli/commands.hpp"
#include "moraine/os/process.hpp"
#include "moraine/os/signals.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

/// Fills `report` as far as it gets.
void run_checks(engine_options model, check_report& report) {
  const detail::os::interrupt_watch stop;
  std::string shown;
  std::function<void(double)> print;
  const auto progress = [&](const char* activity, double share) {
    if (stop.raised()) throw interrupted();  // Unwinding removes the sample.
    if (std::exchange(shown, activity) != activity) print = progress_printer(std::cerr, activity);
    print(share);
  };
  // Models lie beside it by default, so it is likely on their disk.
  const auto folder = detail::os::user_cache_folder().value_or(std::filesystem::temp_directory_path()) / "moraine";
  std::optional<gguf::model> opened;
  if (!model.model.empty()) {
    opened = open_with_companions(model);
    report.model = check_model(*opened);
  }
  const gguf::model* file = opened ? &*opened : nullptr;

  wishes wanted = model.wishes;
  report.trouble = wanted.devices.empty() ? gpu_trouble() : std::nullopt;
  if (report.trouble) wanted.devices = {cpu_device};
  report.pc = measure_machine(wanted, file, folder);
  const std::optional<plan> served = file ? std::optional(make_plan(*file, report.pc->host, wanted)) : std::nullopt;
  report.served = served;
  if (report.served) report.served->encoder.reset();  // Its description would name the file.
  report.kernels = check_kernels(wanted, file, folder, progress);
  if (file) report.layers = check_layers(*file, survey_machine(*file, wanted), wanted, progress);
  if (served && served->encoder) report.encoder = check_pictures(*served);
  report.finished = true;
}

}  // namespace

void check(const model_settings& settings, const check_options& options) {
  check_report report;
  const auto print = [&] { std::cout << (options.json ? serialize(report.as_json()) + '\n' : report.as_text()); };
  try {
    run_checks(settings.engine, report);
  } catch (const error&) {
    if (report.pc) print();  // What was measured may explain the failure.
    throw;
  }
  print();
  const std::vector<std::string> wrong = report.wrong();
  if (wrong.empty()) return;
  const auto layer = std::ranges::find_if(wrong, [](const std::string& name) { return name.starts_with("layer"); });
  const bool both = layer != wrong.begin() && layer != wrong.end();
  throw error(detail::message("wrong results from ", wrong.front(), both ? " and " + *layer : "",
                              wrong.size() > (both ? 2 : 1) ? "; the report names more" : ""));
}

}  // namespace moraine::server
