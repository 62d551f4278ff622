#include "cli/model_sources.hpp"

#include <spdlog/spdlog.h>

#include <iostream>

#include "api/loading.hpp"
#include "cli/profiles.hpp"
#include "hub/commands.hpp"
#include "moraine/model/summary.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

void log_residence(const residence& now) {
  switch (now.state) {
    case load_state::loading: return spdlog::info("loading the model");
    case load_state::ready: return spdlog::info("the model is loaded");
    case load_state::unloaded: return spdlog::info("the model is unloaded, until a request needs it");
    case load_state::failed: return spdlog::warn("{}", load_failed(now.failure).what());
  }
}

bool has_template(const gguf::model& file) {
  const auto has = [&](std::string_view key) { return !file.meta().get<std::string>(key, {}).empty(); };
  return has("tokenizer.chat_template") || has("tokenizer.chat_template.tool_use");
}

engine_options options_for(const model_settings& settings, const serve_options& options) {
  engine_options loading = reporting_to(std::cout, with_learning(settings, std::cout));
  if (options.offered.like_llama && !loading.chat_template && !has_template(gguf::model(loading.model))) {
    spdlog::warn("{} has no chat template, so chats use ChatML; --chat-template gives another",
                 loading.model.filename().string());
    loading.chat_template = "chatml";
  }
  loading.on_no_chat = [](const std::string& reason) { spdlog::warn("{}", reason); };
  loading.on_plan = [show = loading.on_plan, least = options.least_free_vram](const plan& chosen) {
    require_free_vram(chosen, least);
    show(chosen);
  };
  loading.on_residence = log_residence;
  loading.idle_unload = options.idle_unload;
  loading.owns_gpus = true;
  if (options.access.keys.size() == 1) loading.inheriting_scope = options.access.keys.front();
  return loading;
}

/// Keeps what describes the machine and the service, and drops what describes the first model.
model_settings settings_for_another(model_settings settings, const std::filesystem::path& file) {
  const model_summary summary = check_model(gguf::model(file));
  engine_options& loading = settings.engine;
  loading.model = file;
  loading.start_unloaded = false;
  loading.chat_template.reset();
  loading.draft_head.reset();
  loading.mmproj.reset();
  loading.ngram_table.reset();
  wishes& wanted = loading.wishes;
  wanted.layer_split.clear();
  wanted.yarn_factor.reset();
  wanted.kv_resident.reset();
  wanted.vram_experts.reset();
  if (wanted.context) wanted.context = std::min(*wanted.context, summary.trained_context);
  settings.profile = {.off = settings.profile.off};
  return settings;
}

/// A script may put a `-m` first for its user to override, so one that names nothing does not stop the start.
std::vector<known_model> named_besides(const known_model& first, const offer& offered) {
  std::vector<known_model> all;
  all.reserve(offered.aliases.size() + offered.other_models.size());
  for (const std::string& alias : offered.aliases) all.push_back({alias, first.file, first.identity});
  for (const std::filesystem::path& given : offered.other_models) {
    try {
      const std::filesystem::path file = hub::resolve_model(given);
      if (std::error_code absent; !is_regular_file(file, absent)) throw error(file.string() + ": no such file");
      all.push_back(hub::known_as(file == given ? file.stem().string() : given.string(), file));
    } catch (const error& mistake) {
      spdlog::warn("left out a model: {}", mistake.what());
    }
  }
  return all;
}

}  // namespace

model_sources sources_for(const model_settings& settings, const serve_options& options,
                          std::function<void()> on_fault) {
  const std::filesystem::path& file = settings.engine.model;
  const known_model first = hub::known_as(options.model_id.value_or(file.stem().string()), file);
  const auto recipe_for = [&, first, on_fault = std::move(on_fault)](const known_model& name) {
    const bool is_first = name.identity == first.identity;
    model_recipe recipe{options_for(is_first ? settings : settings_for_another(settings, name.file), options),
                        options.request_defaults, options.offered.like_llama};
    recipe.loading.on_fault = on_fault;
    if (!is_first) recipe.request_defaults.erase("logit_bias");  // Its ids are of one vocabulary.
    return recipe;
  };
  const auto others = [&, named = named_besides(first, options.offered)] {
    std::vector<known_model> all = named;
    if (options.models_folder) std::ranges::move(hub::models_of(*options.models_folder), std::back_inserter(all));
    std::ranges::move(hub::pulled_models(), std::back_inserter(all));
    return all;
  };
  return {first, others, recipe_for, options.offered.loads_on_request};
}

}  // namespace moraine::server
