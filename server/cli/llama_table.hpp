// What becomes of each flag of llama-server, and of its variable. docs/llama-cpp.md lists the same.
#pragma once

#include <array>
#include <string_view>

namespace moraine::server::llama {

enum class effect {
  renamed,  ///< Is our flag `detail`.
  count,    ///< The same, but a negative value leaves the choice to us.
  number,   ///< Is the default of the request field `detail`; as are the next five.
  limit,    ///< A negative one is none.
  text,
  list,  ///< Each use adds to it.
  on,
  off,
  variables,  ///< A JSON object for the template.
  reasoning,
  format,       ///< Is the default of the request field `detail`, in place of any other format.
  format_file,  ///< Names a file that has it.
  bias,
  enables,  ///< The part `detail` of the server's offer.
  disables,
  names,     ///< Adds to the list `detail` of that offer.
  kept,      ///< Is put aside under the name `detail`, for what several flags decide together.
  tuning,    ///< The planner decides.
  unneeded,  ///< Asks for what Moraine does anyway.
  ignored,   ///< Moraine lacks it, and answers the same without.
  refused,   ///< Unless its value is among `detail`, which ask for nothing.
};

enum class takes { nothing, value, perhaps_value };

struct flag {
  std::string_view names;     ///< Between spaces.
  std::string_view variable;  ///< After `LLAMA_ARG_`. Those of flags without an effect are not read.
  llama::effect effect;
  std::string_view detail{};
  llama::takes takes = takes::value;
};

using enum effect;

// clang-format off
inline constexpr auto flags = std::to_array<flag>({
    {"--model",                               "MODEL",                renamed, "--model"},
    {"--host",                                "HOST",                 renamed, "--host"},
    {"--port",                                "PORT",                 renamed, "--port"},
    {"--api-key-file",                        "API_KEY_FILE",         renamed, "--api-key-file"},
    {"--alias -a",                            "ALIAS",                names, "aliases"},
    {"--tags",                                "TAGS",                 names, "tags"},
    {"--models-dir",                          "MODELS_DIR",           renamed, "--models-dir"},
    {"--device -dev",                         "DEVICE",               renamed, "--device"},
    {"--timeout -to",                         "TIMEOUT",              renamed, "--timeout"},
    {"--chat-template",                       "CHAT_TEMPLATE",        renamed, "--chat-template"},
    {"--chat-template-file",                  "CHAT_TEMPLATE_FILE",   renamed, "--chat-template"},
    {"--system-prompt -sys",                  "",                     renamed, "--system"},
    {"--mmproj -mm",                          "MMPROJ",               renamed, "--mmproj"},
    {"--image-max-tokens",                    "IMAGE_MAX_TOKENS",     count, "--image-max-tokens"},
    {"--threads -t",                          "THREADS",              count, "--threads"},
    {"--parallel -np",                        "N_PARALLEL",           count, "--parallel"},
    {"--sleep-idle-seconds",                  "",                     count, "--idle-unload"},

    {"--temp --temperature",                  "TEMPERATURE",          number, "temperature"},
    {"--top-k",                               "TOP_K",                number, "top_k"},
    {"--top-p",                               "TOP_P",                number, "top_p"},
    {"--min-p",                               "MIN_P",                number, "min_p"},
    {"--top-nsigma --top-n-sigma",            "",                     number, "top_n_sigma"},
    {"--typical --typical-p",                 "",                     number, "typical_p"},
    {"--xtc-probability",                     "",                     number, "xtc_probability"},
    {"--xtc-threshold",                       "",                     number, "xtc_threshold"},
    {"--repeat-penalty",                      "REPEAT_PENALTY",       number, "repeat_penalty"},
    {"--repeat-last-n",                       "",                     number, "repeat_last_n"},
    {"--presence-penalty",                    "PRESENCE_PENALTY",     number, "presence_penalty"},
    {"--frequency-penalty",                   "FREQUENCY_PENALTY",    number, "frequency_penalty"},
    {"--dry-multiplier",                      "",                     number, "dry_multiplier"},
    {"--dry-base",                            "",                     number, "dry_base"},
    {"--dry-allowed-length",                  "",                     number, "dry_allowed_length"},
    {"--dry-penalty-last-n",                  "",                     number, "dry_penalty_last_n"},
    {"--dry-sequence-breaker",                "",                     list, "dry_sequence_breakers"},
    {"--samplers --sampler-seq --sampling-seq", "",                   text, "samplers"},
    {"--seed -s",                             "",                     number, "seed"},
    {"--predict --n-predict -n",              "N_PREDICT",            limit, "n_predict"},
    {"--reverse-prompt -r",                   "",                     list, "stop"},
    {"--ignore-eos",                          "",                     on, "ignore_eos", takes::nothing},
    {"--cache-prompt",                        "CACHE_PROMPT",         on, "cache_prompt", takes::nothing},
    {"--no-cache-prompt",                     "",                     off, "cache_prompt", takes::nothing},
    {"--prefill-assistant",                   "PREFILL_ASSISTANT",    on, "prefill_assistant", takes::nothing},
    {"--no-prefill-assistant",                "",                     off, "prefill_assistant", takes::nothing},
    {"--verbose --log-verbose -v",            "",                     on, "verbose", takes::nothing},
    {"--reasoning -rea",                      "REASONING",            reasoning},
    {"--reasoning-effort",                    "REASONING_EFFORT",     text, "reasoning_effort"},
    {"--reasoning-budget",                    "THINK_BUDGET",         limit, "reasoning_budget_tokens"},
    {"--chat-template-kwargs",                "CHAT_TEMPLATE_KWARGS", variables},
    {"--grammar",                             "",                     format, "grammar"},
    {"--grammar-file",                        "",                     format_file, "grammar"},
    {"--json-schema -j",                      "",                     format, "json_schema"},
    {"--json-schema-file -jf",                "",                     format_file, "json_schema"},
    {"--logit-bias -l",                       "",                     bias, "logit_bias"},

    {"--ui --webui",                          "UI",                   enables, "page", takes::nothing},
    {"--no-ui --no-webui",                    "",                     disables, "page", takes::nothing},
    {"--slots",                               "ENDPOINT_SLOTS",       enables, "slots", takes::nothing},
    {"--no-slots",                            "",                     disables, "slots", takes::nothing},
    {"--metrics",                             "ENDPOINT_METRICS",     enables, "metrics", takes::nothing},
    {"--models-autoload",                     "MODELS_AUTOLOAD",      enables, "loading", takes::nothing},
    {"--no-models-autoload",                  "",                     disables, "loading", takes::nothing},

    {"--cors-origins",                        "CORS_ORIGINS",         kept, "origins"},
    {"--ctx-size -c",                         "CTX_SIZE",             kept, "context"},
    {"--kv-unified -kvu",                     "KV_UNIFIED",           kept, "unified", takes::nothing},
    {"--cache-type-k -ctk",                   "CACHE_TYPE_K",         kept, "keys"},
    {"--cache-type-v -ctv",                   "CACHE_TYPE_V",         kept, "values"},
    {"--cache-ram -cram",                     "CACHE_RAM",            kept, "cache"},
    {"--n-gpu-layers --gpu-layers -ngl",      "N_GPU_LAYERS",         kept, "layers"},
    {"--rope-scaling",                        "ROPE_SCALING_TYPE",    kept, "scaling"},
    {"--rope-scale",                          "ROPE_SCALE",           kept, "factor"},
    {"--rope-freq-scale",                     "ROPE_FREQ_SCALE",      kept, "share"},
    {"--yarn-orig-ctx",                       "YARN_ORIG_CTX",        kept, "trained"},
    {"--spec-type",                           "SPEC_TYPE",            kept, "drafts"},
    {"--no-mmproj --no-mmproj-auto",          "",                     kept, "no encoder", takes::nothing},
    {"--hf-repo -hf -hfr",                    "HF_REPO",              kept, "repository"},
    {"--hf-file -hff",                        "HF_FILE",              kept, "file"},
    {"--hf-token -hft",                       "",                     kept, "token"},
    {"--offline",                             "OFFLINE",              kept, "offline", takes::nothing},

    {"--flash-attn -fa --fit -fit", "", tuning, "", takes::perhaps_value},
    {"--override-tensor -ot --n-cpu-moe -ncmoe --n-cpu-ffn -ncffn --moe-cache-mib --moe-cache-cpu-share --batch-size -b "
     "--ubatch-size -ub --split-mode -sm --tensor-split -ts --main-gpu -mg --fit-target -fitt --fit-ctx -fitc "
     "--load-mode -lm --lazy-mode -lzm --numa --threads-batch -tb --threads-http --cpu-mask -C --cpu-range -Cr "
     "--cpu-strict --cpu-mask-batch -Cb --cpu-range-batch -Crb --cpu-strict-batch --prio --prio-batch --poll "
     "--poll-batch --ctx-checkpoints --swa-checkpoints -ctxcp --checkpoint-min-step -cms --cache-reuse "
     "--slot-prompt-similarity -sps --defrag-thold -dt --spec-draft-n-max --spec-draft-n-min --spec-draft-n-ubatch "
     "--spec-draft-p-min --draft-p-min --draft-max --draft-n --draft-min --draft-n-min --spec-draft-ngl -ngld "
     "--gpu-layers-draft --n-gpu-layers-draft --spec-draft-type-k --cache-type-k-draft -ctkd --spec-draft-type-v "
     "--cache-type-v-draft -ctvd --spec-draft-threads --threads-draft -td --spec-draft-device --device-draft -devd "
     "--spec-draft-override-tensor --override-tensor-draft -otd --spec-draft-n-cpu-moe --n-cpu-moe-draft -ncmoed "
     "--spec-draft-p-split --draft-p-split --spec-draft-sampling --spec-ngram-mod-n-min --spec-ngram-mod-n-max "
     "--spec-ngram-mod-n-match --spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits "
     "--spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n "
     "--spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits --models-max --models-memory-margin "
     "--mmproj-device -mmdev --mtmd-batch-max-tokens --spec-draft-ncmoe --spec-draft-threads-batch -tbd "
     "--threads-batch-draft --spec-draft-cpu-mask -Cd --cpu-mask-draft --spec-draft-cpu-range -Crd --cpu-range-draft "
     "--spec-draft-cpu-strict --cpu-strict-draft --spec-draft-prio --prio-draft --spec-draft-poll --poll-draft "
     "--spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft --spec-draft-cpu-strict-batch --cpu-strict-batch-draft "
     "--spec-draft-prio-batch --prio-batch-draft --spec-draft-poll-batch --poll-batch-draft", "", tuning},
    {"--cpu-moe -cmoe --mmap --no-mmap --mlock --direct-io -dio --no-direct-io -ndio --kv-offload -kvo --no-kv-offload "
     "-nkvo --op-offload --no-op-offload --repack --no-repack -nr --no-host --swa-full --warmup --no-warmup "
     "--no-cont-batching -nocb --cache-idle-slots --no-cache-idle-slots --backend-sampling -bs --spec-default "
     "--spec-draft-cpu-moe --cpu-moe-draft -cmoed --no-mmproj-offload --spec-draft-backend-sampling "
     "--no-spec-draft-backend-sampling",
     "", tuning, "", takes::nothing},

    {"--jinja --cont-batching -cb --no-kv-unified -no-kvu --no-context-shift --mmproj-auto "
     "--mmproj-offload --no-skip-chat-parsing --no-agent -no-ag --perf "
     "--no-perf --log-prefix --log-timestamps --no-log-jsonl --no-cors-credentials --no-ui-mcp-proxy "
     "--no-webui-mcp-proxy --escape -e", "", unneeded, "", takes::nothing},

    {"--log-colors", "", ignored, "", takes::perhaps_value},
    {"--mmproj-url -mmu --media-path --model-draft "
     "--spec-draft-model -md --hf-repo-draft --spec-draft-hf -hfd -hfrd --slot-save-path --log-file --verbosity "
     "--log-verbosity -lv --keep --sse-ping-interval --mirostat-lr --mirostat-ent --dynatemp-exp "
     "--adaptive-decay --ui-config --webui-config --ui-config-file --webui-config-file --lookup-cache-static -lcs "
     "--lookup-cache-dynamic -lcd --log-prompts-dir --video-fps --video-timestamp-interval --video-ffmpeg-dir", "", ignored},
    {"--log-disable --no-log-prefix --no-log-timestamps --no-jinja --props "
     "--check-tensors --log-jsonl --media-allow-private-urls", "", ignored, "", takes::nothing},

    {"--reasoning-format",                    "THINK",                refused, "auto deepseek"},
    {"--reasoning-budget-message",            "THINK_BUDGET_MESSAGE", refused},
    {"--rope-freq-base",                      "ROPE_FREQ_BASE",       refused, "0"},
    {"--yarn-ext-factor",                     "YARN_EXT_FACTOR",      refused, "-1"},
    {"--yarn-attn-factor",                    "YARN_ATTN_FACTOR",     refused, "-1"},
    {"--yarn-beta-slow",                      "YARN_BETA_SLOW",       refused, "-1"},
    {"--yarn-beta-fast",                      "YARN_BETA_FAST",       refused, "-1"},
    {"--mirostat --dynatemp-range",           "",                     refused, "0"},
    {"--adaptive-target",                     "",                     refused, "-1"},
    {"--image-min-tokens",                    "IMAGE_MIN_TOKENS",     refused, "-1"},
    {"--ssl-key-file",                        "SSL_KEY_FILE",         refused},
    {"--ssl-cert-file",                       "SSL_CERT_FILE",        refused},
    {"--api-prefix",                          "API_PREFIX",           refused},
    {"--model-url -mu",                       "MODEL_URL",            refused},
    {"--docker-repo -dr",                     "DOCKER_REPO",          refused},
    {"--models-preset",                       "MODELS_PRESET",        refused},
    {"--rpc",                                 "RPC",                  refused},
    {"--tools",                               "TOOLS",                refused},
    {"--context-shift",                       "CONTEXT_SHIFT",        refused, "", takes::nothing},
    {"--embedding --embeddings",              "EMBEDDINGS",           refused, "", takes::nothing},
    {"--rerank --reranking",                  "RERANKING",            refused, "", takes::nothing},
    {"--skip-chat-parsing",                   "SKIP_CHAT_PARSING",    refused, "", takes::nothing},
    {"--lora --lora-scaled --control-vector --control-vector-scaled --override-kv --pooling --path "
     "--mcp-servers-config --mcp-servers-json --kv-unified-per-slot --ple --shard --control-vector-layer-range "
     "--embd-normalize --cors-methods --cors-headers --tools-runtime --connect-code --spec-synth-len "
     "--spec-synth-rates", "", refused},
    {"--special -sp --spm-infill --reasoning-preserve --no-reasoning-preserve --agent -ag "
     "--ui-mcp-proxy --webui-mcp-proxy --connect --reuse-port --no-escape --cors-credentials "
     "--lora-init-without-apply --allow-unauthenticated-tools --ui-mcp-proxy-allow-private-urls", "", refused, "", takes::nothing},
});
// clang-format on

}  // namespace moraine::server::llama
