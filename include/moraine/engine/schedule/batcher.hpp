// Takes turns between spans of prompts and steps of answers, and runs them.
#pragma once

#include "moraine/engine/decode/drafter.hpp"
#include "moraine/engine/schedule/roster.hpp"
#include "moraine/engine/schedule/scheduler.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {

class batcher {
 public:
  batcher(runner& model, const plan& chosen, job_board& board, const pacing_limits& pacing,
          const std::optional<disk_setting>& disk)
      : model_(model),
        plan_(chosen),
        board_(board),
        seats_(model, chosen, disk),
        roster_(board, seats_, chosen.sequences, pacing.turn),
        pacer_(pacing),
        drafter_(model, model.drafting().fixed) {}

  bool has_jobs() { return !roster_.jobs().empty(); }

  /// The model's file has changed under the runner, which should be loaded again.
  bool outdated() const { return outdated_; }

  /// Ends the jobs that are over. True if there were any.
  bool sweep() { return roster_.sweep(); }

  /// Runs one step. False if no job can use one. Throws only if the runner is lost.
  bool turn(const std::stop_token& stop) {
    const bool open = roster_.admit();
    std::vector<job_state*> answers, prompts;
    for (job_state& each : roster_.jobs()) {
      if (each.failure) return true;
      if (each.runnable()) (answering(each) ? answers : prompts).push_back(&each);
    }
    roster_.publish(false);
    if (!answers.empty() && (prompts.empty() || pacer_.answers_due())) {
      run_step(std::move(answers));
    } else if (!prompts.empty()) {
      run_span(next_prompt(prompts), !answers.empty(), open, stop);
    } else {
      return false;
    }
    return true;
  }

  /// Saves what a later engine can use.
  void flush() {
    board_.watched([&] {
      for (job_state& each : roster_.jobs()) {
        if (each.place) seats_.release(*each.place);
      }
      seats_.flush([&] { board_.unwatched([] {}); });
    });
    if (!has_jobs()) roster_.publish(true);
  }

 private:
  using clock = std::chrono::steady_clock;

  struct part {
    job_state& of;
    int count;
    std::span<const save_point> saves{};
    std::span<const token> drafts{};  ///< They follow the `count` tokens.
  };

  struct reserved_save {
    planned_save at;
    state_blocks blocks;
  };

  /// A deterministic job that was parked reads its answer again as it did at first, token by token.
  bool answering(const job_state& own) const {
    return own.place->length() >= own.prompt_length && (own.left() == 1 || plan_.deterministic);
  }

  /// The one nearest to its end, but every fourth turn the oldest, so that it cannot starve.
  job_state& next_prompt(const std::vector<job_state*>& prompts) {
    return ++spans_ % 4 == 0 ? *prompts.front() : *std::ranges::min(prompts, {}, &job_state::left);
  }

  /// One token, and the drafts that prove right, for each of the answers that have waited longest.
  /// Rounding may depend on a step's other rows.
  void run_step(std::vector<job_state*> answers) {
    std::ranges::stable_sort(answers, {}, &job_state::last_turn);
    const bool alone = plan_.deterministic || answers.front()->alone;
    if (!alone) std::erase_if(answers, [](const job_state* each) { return each->alone; });
    answers.resize(std::min<std::size_t>(answers.size(), alone ? 1 : max_step_rows));

    if (!roster_.make_room(missing_pages(answers, 1))) return;

    const auto began = clock::now();
    per_row<draft_round> rounds;
    for (job_state* each : answers) rounds.push_back({*each->place->sequence, each->work->tokens(), &each->lookup});
    if (!alone) board_.watched([&] { drafter_.propose({rounds.data(), rounds.size()}, draft_room(answers)); });
    std::vector<part> parts;
    int rows = 0;
    for (const draft_round& each : rounds) {
      parts.push_back({*answers[parts.size()], 1, {}, {each.drafts.data(), each.drafts.size()}});
      rows += 1 + static_cast<int>(each.drafts.size());
    }

    const expert_traffic before = model_.traffic();
    const auto drafted = clock::now();
    const bool done = step(parts, {});
    const auto ended = clock::now();
    pacer_.after_step(ended - began);
    if (done) drafter_.after_step(rows, seconds(ended - drafted).count());
    for (std::size_t i = 0; i < answers.size(); ++i) {
      answers[i]->last_turn = ++rows_;
      answers[i]->alone = !done;
      drafter_.learn(rounds[i], answers[i]->work->tokens().subspan(rounds[i].text.size()));
    }
    count_step(rows, drafted - began, ended - began, before);
  }

  static int missing_pages(const std::vector<job_state*>& answers, int more_tokens) {
    int pages = 0;
    for (const job_state* each : answers) pages += each->place->missing_pages(each->place->length() + more_tokens);
    return pages;
  }

  /// The most drafts for each answer. No job is parked for their sake.
  int draft_room(const std::vector<job_state*>& answers) {
    int most = drafter_.room(static_cast<int>(answers.size()));
    for (const job_state* each : answers) most = std::min(most, plan_.context - each->size());
    return most > 0 && seats_.make_room(missing_pages(answers, 1 + most)) ? most : 0;
  }

  void count_step(int rows, seconds drafting, seconds took, const expert_traffic& before) {
    const expert_traffic after = model_.traffic();
    auto& counters = roster_.counters();
    ++counters.windows;
    counters.window_rows += rows;
    counters.answer_seconds += took.count();
    counters.draft_seconds += drafting.count();
    counters.cpu_expert_seconds += after.cpu_seconds - before.cpu_seconds;
    counters.link_seconds += after.link_seconds - before.link_seconds;
    counters.disk_seconds += after.disk_seconds - before.disk_seconds;
    counters.experts_in_vram += after.in_vram - before.in_vram;
    counters.experts_in_ram += after.in_ram - before.in_ram;
    counters.experts_on_disk += after.on_disk - before.on_disk;
  }

  int span_length(const job_state& own, bool shared) {
    if (plan_.deterministic) return static_cast<int>(next_span(own.prompt_length - own.place->length(), plan_));
    const int most = shared ? pacer_.shared_span() : pacer_.lone_span(own.interrupted);
    return static_cast<int>(next_span(next_stop(own).value_or(own.size()) - own.place->length(), plan_, most));
  }

  /// Where a span must end so that a turn can be saved, if RAM cannot take its state on the way.
  std::optional<int> next_stop(const job_state& own) {
    std::optional<int> stop;
    for (const auto [length, reason] : own.saves) {
      if (reason == save_reason::turn && length > own.place->length() && seats_.cache()->bypasses_ram())
        stop = std::min(length, stop.value_or(length));
    }
    return stop;
  }

  /// `shared` says that answers are waiting, and `open` that a newcomer would get a seat.
  void run_span(job_state& own, bool shared, bool open, const std::stop_token& stop) {
    seat& place = *own.place;
    const int begin = place.length(), count = span_length(own, shared);
    const bool ends_turn = next_stop(own) == begin + count;
    if (!roster_.make_room(place.missing_pages(begin + count))) return;

    // A step is over sooner than it could be abandoned, and a shared span soon enough.
    prefix_cache* cache = seats_.cache();
    if (cache && !shared && count > max_step_rows)
      board_.watched([&] { cache->save(*place.sequence, place.seen.view()); });
    const int unsaved = begin - seats_.cached(place.seen.view());
    auto reserved = reserve_saves(own, begin + count);
    std::vector<save_point> saves;
    saves.reserve(reserved.size());
    for (const auto& each : reserved)
      saves.push_back({.after = each.at.length - begin, .to_ram = {each.blocks, cache->block_bytes()}});

    const auto began = clock::now();
    double share = 0;
    step_hooks hooks;
    hooks.progress = [&](double share_done) {
      share = share_done;
      board_.unwatched([&] { own.report_progress(begin + static_cast<int>(share * count)); });
      roster_.publish(false);
    };
    hooks.cancelled = [&] {
      board_.unwatched([] {});
      if (stop.stop_requested()) return true;
      if (count <= max_step_rows || unsaved + share * count >= (1 - share) * count)
        return false;  // More is lost than won.
      if (own.work->cancelled()) return true;
      if (!open || own.interrupted || plan_.deterministic || share == 0) return false;
      const seconds rest = (clock::now() - began) * (1 - share) / share;
      return own.interrupted = rest > pacer_.limits().patience && board_.has_waiting();
    };
    const bool done = step(std::array{part{own, count, saves}}, std::move(hooks));
    const seconds took = clock::now() - began;

    pacer_.after_span(count, done ? 1 : share, took, done && !answering(own));
    if (!shared) pacer_.forgive();
    roster_.counters().prompt_seconds += took.count();
    if (done) roster_.counters().read_tokens += std::max(0, std::min(begin + count, own.prompt_length) - begin);
    if (cache) board_.watched([&] { enter(place, std::move(reserved), done && !own.failure); });
    if (ends_turn && done && !own.failure)
      board_.watched([&] { cache->keep(*place.sequence, place.seen.view(), save_reason::turn); });
    roster_.publish(true);
  }

  /// In ascending order.
  std::vector<reserved_save> reserve_saves(const job_state& own, int end) {
    std::vector<reserved_save> reserved;
    for (const planned_save& each : own.saves) {
      if (each.length <= own.place->length() || each.length > end) continue;
      const auto text = own.work->text().first(each.length);
      board_.watched([&] {
        if (auto blocks = seats_.cache()->reserve(text, each.reason)) reserved.push_back({each, std::move(*blocks)});
      });
    }
    std::ranges::sort(reserved, {}, [](const reserved_save& each) { return each.at.length; });
    return reserved;
  }

  void enter(const seat& place, std::vector<reserved_save> reserved, bool sound) {
    prefix_cache& cache = *seats_.cache();
    for (auto& [at, blocks] : reserved) {
      if (sound)
        cache.add(*place.sequence, place.seen.view().first(at.length), std::move(blocks), at.reason);
      else
        cache.give_back(blocks);
    }
    if (sound && !cache.has_states()) cache.save(*place.sequence, place.seen.view());
  }

  /// False if it was abandoned or failed, which costs the jobs their seats. A failure ends a job only if it was alone.
  bool step(std::span<const part> parts, step_hooks hooks) {
    std::vector<segment> segments;
    per_row<int> begins;
    for (const auto& [own, count, saves, drafts] : parts) {
      prompt_copy& seen = own.place->seen;
      const int begin = own.place->length(), end = begin + count;
      seen.append(own.work->text().slice(begin, count));
      seen.append({drafts});
      begins.push_back(begin);
      segments.push_back({*own.place->sequence, std::span(seen.tokens).subspan(begin),
                          own.place->length() - std::clamp(own.next_row(), begin, end), saves, !drafts.empty()});
      segments.back().media = seen.media;
      segments.back().pixels = own.work->pixels();
      segments.back().scope = seen.scope;
      if (end < own.prompt_length)
        segments.back().upcoming = own.work->tokens().subspan(end, std::min(count, own.prompt_length - end));
      seats_.pass_time(count);
    }
    hooks.logits = [&](int index, int row, logit_view logits) {
      job_state& own = parts[index].of;
      const int position = begins[index] + row;
      // The job draws each token itself, so a draft decides only whether the logits after it are of any use.
      bool wanted = row < parts[index].count;
      if (!wanted) board_.unwatched([&] { wanted = own.has_drawn(position, own.place->seen.tokens[position]); });
      if (!wanted) return;
      own.rows_done = position + 1;
      const int drawn = own.rows_done >= own.prompt_length ? 1 : 0;
      own.shown.answer_tokens += drawn;
      roster_.counters().answer_tokens += drawn;
      roster_.counters().longest_sequence = std::max(roster_.counters().longest_sequence, own.rows_done);
      board_.unwatched([&] {
        own.report_progress(own.rows_done);
        const auto began = clock::now();
        own.guarded([&] { own.work->accept(logits); });
        if (position >= own.prompt_length) roster_.counters().sampling_seconds += seconds_since(began);
      });
    };
    hooks.kept = [&](int index) { return parts[index].of.rows_done - begins[index]; };

    bool done = false;
    try {
      board_.watched([&] { done = model_.step(segments, hooks); });
    } catch (const device_lost&) {
      throw;
    } catch (const os::changed_file& cause) {
      // No answer may go on with other weights than it began with.
      board_.note_trouble(cause.what());
      for (job_state& each : roster_.jobs()) each.failure = std::current_exception();
      outdated_ = true;
    } catch (const std::exception& cause) {
      board_.note_trouble(cause.what());
      if (parts.size() == 1) parts[0].of.failure = std::current_exception();
    }
    for (const part& each : parts) {
      if (!done) {
        roster_.unseat(each.of);
        continue;
      }
      if (!each.drafts.empty()) drop_wrong_drafts(each);
      each.of.report_progress(each.of.place->length());
    }
    return done;
  }

  void drop_wrong_drafts(const part& tried) {
    seat& place = *tried.of.place;
    const int accepted = static_cast<int>(tried.drafts.size()) - (place.length() - tried.of.rows_done);
    place.seen.tokens.resize(tried.of.rows_done);
    seats_.pass_time(accepted);
    roster_.counters().drafted_tokens += tried.drafts.size();
    roster_.counters().accepted_drafts += accepted;
    ++roster_.counters().draft_rounds;
  }

  runner& model_;
  const plan& plan_;
  job_board& board_;
  seat_set seats_;
  roster roster_;
  pacer pacer_;
  drafter<> drafter_;
  std::int64_t spans_ = 0, rows_ = 0;
  bool outdated_ = false;
};

}  // namespace moraine::detail
