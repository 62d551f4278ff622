// Every field of the requests of OpenAI's and Anthropic's SDKs, llama.cpp's server and vLLM. docs/fields.md explains
// them. Nothing within a history is listed: `transcript` hands on whatever it does not know. Tools are `toolbox`'s.
#include "api/field_table.hpp"

namespace moraine::server::field_rules {
namespace {

constexpr auto obeyed = treatment::obeyed, read = treatment::read, harmless = treatment::harmless,
               refused = treatment::refused;
constexpr std::string_view no_value = "[]", only_one = "[0, 1]";

constexpr field_rule every_api[]{
    {obeyed, "max_tokens max_completion_tokens max_output_tokens n_predict max_new_tokens min_tokens ignore_eos"},
    {obeyed, "stopping_strings repetition_penalty_range reasoning_budget"},
    {obeyed, "stop stop_sequences stop_token_ids skip_special_tokens stream return_progress cache_prompt cache_salt"},
    {obeyed, "temperature top_k top_p min_p typical_p top_n_sigma xtc_probability xtc_threshold samplers seed"},
    {obeyed, "logit_bias repetition_penalty repeat_penalty repeat_last_n presence_penalty frequency_penalty"},
    {obeyed, "dry_multiplier dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers"},
    {obeyed, "response_format json_schema grammar guided_json guided_regex guided_choice guided_grammar"},
    {obeyed, "structured_outputs.json structured_outputs.json_object structured_outputs.grammar"},
    {obeyed, "structured_outputs.regex structured_outputs.choice"},
    {obeyed, "thinking_budget_tokens reasoning_budget_tokens thinking_budget thinking_token_budget"},

    {obeyed, "model"},

    // Who asks, and what a vendor would bill, route, keep or cache.
    {harmless, "user metadata safety_identifier service_tier store priority request_id session_id id_slot"},
    {harmless, "prompt_cache_key prompt_cache_retention prompt_cache_options cache_control n_cache_reuse"},
    // How fast the answer comes, and how it is cut up or padded on its way.
    {harmless, "prediction backend_sampling guided_decoding_backend t_max_prompt_ms stream_interval sse_ping_interval"},
    {harmless, "speculative speculative.n_max speculative.n_min speculative.p_min speculative.type"},
    {harmless, "stream_options.include_obfuscation stream_options.continuous_usage_stats stream_options.include_usage"},
    {harmless, "timings_per_token verbose spaces_between_special_tokens reasoning_control"},
    // It is among a server's defaults, which all APIs get. The others have rules of their own for a last message.
    {harmless, "prefill_assistant"},
    // What to cut from a prompt that is too long. Here that is an error.
    {harmless, "truncation truncation_side n_keep n_discard context_management"},
    // A hint that only the vendor's own models were trained to follow.
    {harmless, "verbosity"},
    // These only tune something that is refused.
    {harmless, "mirostat_tau mirostat_eta dynatemp_exponent adaptive_decay length_penalty grammar_type"},
    {harmless, "mm_processor_kwargs media_io_kwargs return_mm_kwargs routed_experts_prompt_start return_token_offsets"},

    {refused, "mirostat dynatemp_range adaptive_target use_beam_search repetition_detection watermarking lora"},
    {refused, "allowed_token_ids bad_words logits_processors post_sampling_probs"},
    {refused, "grammar_lazy grammar_triggers preserved_tokens guided_whitespace_pattern structural_tag"},
    {refused, "structured_outputs.structural_tag structured_outputs.whitespace_pattern"},
    {refused, "structured_outputs.disable_any_whitespace structured_outputs.disable_additional_properties"},
    {refused, "reasoning_budget_message reasoning_budget_start_tag reasoning_budget_end_tag reasoning_budget_end_tags"},
    {refused, "logprob_token_ids return_token_ids return_tokens_as_token_ids return_prompt_text prompt_embeds"},
    {refused, "kv_transfer_params ec_transfer_params vllm_xargs chat_template image_data"},
    {refused, "top_a smoothing_factor banned_strings custom_token_bans no_repeat_ngram_size epsilon_cutoff eta_cutoff"},
    {refused, "penalty_alpha mirostat_mode truncate_prompt_tokens format options"},
    {refused, "audio moderation web_search_options prompt_logprobs", no_value},
    {refused, "best_of num_beams min_keep tfs_z", only_one},
    {refused, "modalities", R"([[], ["text"]])"},
    {refused, "reasoning_format", R"(["auto", "deepseek"])"},
    {refused, "function_call", R"(["auto", "none"])"},
    // Some API below obeys each of these.
    {refused,
     "functions tools echo suffix logprobs top_logprobs n_probs include_stop_str_in_output add_special_tokens"},
    {refused, "continue_final_message return_tokens response_fields n_indent t_max_predict_ms system"},
    {refused, "n n_cmpl", only_one},
    {refused, "add_generation_prompt include_reasoning", "[true]"},
};

constexpr field_rule every_chat[]{
    {read, "tools chat_template_kwargs documents"},
    {obeyed, "tool_choice parallel_tool_calls"},
    {obeyed, "reasoning_effort enable_thinking think thinking.type thinking.budget_tokens"},
    {obeyed, "reasoning.effort reasoning.enabled reasoning.max_tokens reasoning.context"},
    {harmless, "reasoning.summary reasoning.generate_summary thinking.display thinking.block_binding"},
    {refused, "reasoning.experimental reasoning.exclude"},
    {refused, "reasoning.mode", R"(["standard"])"},
};

constexpr field_rule with_choices[]{
    {obeyed, "n n_cmpl logprobs n_probs include_stop_str_in_output stream_options.include_usage"},
    {obeyed, "post_sampling_probs timings_per_token"},
};

constexpr field_rule raw_prompt[]{
    {read, "prompt"},
    {obeyed, "add_special_tokens"},
    // There is no template for these to act on. Front ends and the server's own defaults send them all the same.
    {harmless, "reasoning_effort enable_thinking chat_template_kwargs parallel_tool_calls"},
    {harmless, "include_reasoning reasoning_format add_generation_prompt"},
    {refused, "tool_choice", R"(["auto", "none"])"},
};

constexpr field_rule only_chat[]{
    {read, "messages"},
    {obeyed, "top_logprobs continue_final_message add_generation_prompt include_reasoning reasoning.exclude"},
    {obeyed, "prefill_assistant verbose"},
};

constexpr field_rule only_completion[]{{obeyed, "echo suffix"}};
constexpr field_rule only_scores[]{{obeyed, "top_logprobs"}};

constexpr field_rule only_llama[]{
    {obeyed, "return_tokens response_fields n_indent t_max_predict_ms input_prefix input_suffix input_extra"},
};

/// `ollama::translate` has put the members of `options` beside the other fields.
constexpr field_rule only_ollama[]{
    {obeyed, "raw think keep_alive"},
    // The server's flags and the planner decide these. A prompt that does not fit is an error.
    {harmless, "num_ctx num_keep num_batch num_gpu main_gpu num_thread use_mmap use_mlock low_vram f16_kv numa"},
    {harmless, "truncate shift penalize_newline"},
    {refused, "template context images echo post_sampling_probs vocab_only logits_all embedding_only"},
    {refused, "n n_cmpl", only_one},
};

constexpr field_rule only_messages[]{
    {read, "messages system"},
    {obeyed, "thinking.display output_format output_config.effort output_config.format"},
    {harmless,
     "betas billing_policy diagnostics inference_geo speed server_timeout_minutes user_profile_id workspace_id"},
    {harmless, "fallbacks fallback_credit_token container.id output_config.task_budget resumption.type thread.type"},
    {refused, "mcp_servers container.skills resumption.token thread.previous_message_id"},
    {refused, "compaction", no_value},
};

constexpr field_rule only_responses[]{
    {read, "input instructions"},
    {obeyed, "previous_response_id store include text.format type stream_id generate"},
    {obeyed, "reasoning.summary reasoning.generate_summary prompt_cache_options.prewarm"},
    {harmless, "prompt_cache_options.mode prompt_cache_options.ttl prompt_cache_options.comparison_response_id"},
    {harmless, "access_programs storage_routing client_metadata text.verbosity personality"},
    {harmless, "background_options image max_tool_calls"},  // Of background mode, pictures and the vendor's own tools.
    {refused, "background conversation prompt messages"},
};

}  // namespace

const field_table chat{every_api, every_chat, with_choices, only_chat};
const field_table completions{every_api, raw_prompt, with_choices, only_completion};
const field_table llama{every_api, raw_prompt, with_choices, only_llama};
const field_table ollama_chat{every_api, every_chat, with_choices, only_chat, only_ollama};
const field_table ollama_raw{every_api, raw_prompt, with_choices, only_completion, only_scores, only_ollama};
const field_table messages{every_api, every_chat, only_messages};
const field_table responses{every_api, every_chat, only_responses};

}  // namespace moraine::server::field_rules
