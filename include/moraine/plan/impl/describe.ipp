// Words a plan for a terminal.
#pragma once

#include <array>
#include <format>

#include "moraine/plan/speed.hpp"
#include "moraine/plan/units.hpp"
#include "moraine/vision/encoder_file.hpp"

namespace moraine {
namespace detail {

inline const char* name_of(kv_format kv) { return std::array{"f16", "int8", "k8v4", "q4_0"}.at(static_cast<int>(kv)); }

inline std::string describe_use(const char* name, const memory_use& use) {
  std::string text = std::format("{:<8} {} of {}:", name, in_units(use.used()), in_units(use.budget));
  for (const auto& [what, bytes] : {std::pair{"experts", use.experts},
                                    {"other weights", use.dense},
                                    {"context", use.sequences},
                                    {"prefix cache", use.prefixes},
                                    {"scratch", use.scratch}}) {
    if (bytes > 0) text += std::format(" {} {},", what, in_units(bytes));
  }
  text += std::format(" overhead {}", in_units(use.overhead));
  return text + (use.reserve > 0 ? std::format("; {} reserved\n", in_units(use.reserve)) : "\n");
}

}  // namespace detail

std::string describe(const plan& chosen) {
  std::string text = std::format("Context  {} tokens, KV as {}", chosen.context, detail::name_of(chosen.kv));
  if (chosen.kv_resident > 0) text += std::format(" in RAM with {} tokens cached in VRAM", chosen.kv_resident);
  text += std::format("; {} CPU threads\n", chosen.threads);
  text += std::format("Prompts  a span of up to {} tokens passes through each layer together, in batches of {}\n",
                      chosen.span, chosen.batch);
  for (const auto& s : chosen.stages) {
    text += std::format("Device   {}: layers {} to {}",
                        s.gpu ? std::format("{} (sm_{})", s.gpu->name, s.gpu->architecture) : "CPU", s.first_layer,
                        s.first_layer + s.layers - 1);
    if (s.experts > 0) {
      const expert_counts counts = count_experts(s);
      text += std::format("; of {} experts, {}{} in RAM and {} on the SSD", s.experts,
                          s.gpu ? std::format("{} in VRAM, ", counts.vram) : "", counts.ram, counts.ssd);
      if (counts.vram > 0 && s.ram_slots == s.experts) text += " (RAM has a copy of VRAM's too)";
      if (s.lent_slots > 0) text += std::format("; a full context takes the VRAM of {}", s.lent_slots);
    }
    text += "\n" + (s.gpu ? detail::describe_use("VRAM", s.vram) : "");
  }
  text += detail::describe_use("RAM", chosen.ram);
  if (chosen.draft_window > 1) {
    text += std::format("Drafts   up to {} a step, {}by prompt lookup\n", chosen.draft_window - 1,
                        chosen.draft_head ? "from the draft head and " : "");
  }
  if (chosen.encoder) {
    text += std::format("Pictures up to {} tokens each, by {}, which {}\n", chosen.picture_tokens,
                        chosen.encoder->path().filename().string(),
                        chosen.encoder_in_ram ? "is kept in RAM" : "is read for each");
  }
  for (const auto& each : chosen.reasons) text += std::format("Because  {}\n", each);
  for (const auto& each : chosen.given_up) text += std::format("Gave up  {}\n", each);
  return text;
}

}  // namespace moraine
