// `moraine pull`: from a name to a model in the store.
#pragma once

#include <numeric>

#include "hub/checkpoint.hpp"
#include "hub/choices.hpp"
#include "hub/commands.hpp"
#include "hub/encoder_choice.hpp"
#include "hub/store.hpp"
#include "hub/trial.hpp"

namespace moraine::server::hub {

class puller {
 public:
  explicit puller(const pull_options& options) : options_(options), name_(read_name(options.name)) {}
  puller(const puller&) = delete;
  puller& operator=(const puller&) = delete;

  /// Leaves no empty folder behind.
  ~puller() {
    model_downloads_.clear();
    head_downloads_.clear();
    encoder_downloads_.clear();
    if (!lock_) return;
    std::error_code not_empty;
    remove(work(), not_empty);
    remove(record_.folder, not_empty);
  }

  /// Returns the path to load.
  fs::path run() {
    if (const auto present = pinned_and_present(); present && passes(*present)) return present->model_path();
    repository_ = hub_.describe(name_.repository, name_.pinned ? name_.pinned->revision : "");
    const gguf_choices choices(repository_);
    choices.empty() ? choose_checkpoint() : choose_gguf(choices);
    if (!type_ && !options_.no_encoder) choose_encoder();
    check_ids();
    record_.folder = store_.folder_for(name_, record_.quant);
    record_.repository = repository_.name;
    record_.revision = repository_.revision;
    lock();
    if (!encoder_.empty() && !same_files()) drop_useless_encoder();
    if (const auto present = same_files()) {
      if (passes(*present)) return present->model_path();
      mend_in_place(*present);
    }
    old_ = stored_model::read(record_.folder);

    create_directories(work());
    for (const remote_file& file : model_) start(model_downloads_, file);
    for (const remote_file& file : head_) start(head_downloads_, file);
    for (const remote_file& file : encoder_) start(encoder_downloads_, file);
    agree();
    try {
      type_ ? convert() : gather_gguf();
    } catch (const unsupported&) {
      remove_all(work());
      throw;
    }
    return record_.model_path();
  }

 private:
  static constexpr std::uint64_t large_download = 1'000'000'000, spare_disk = 100'000'000;

  static model_name read_name(const std::string& text) {
    if (auto name = parse_model_name(text)) return *std::move(name);
    std::string names;
    for (const catalogue_entry& entry : catalogue) names += message(", ", entry.name);
    throw error(message(detail::quote(text), " is not a model's name; expected ORG/REPO, ORG/REPO:QUANT", names));
  }

  fs::path work() const { return record_.folder / stored_model::work_name; }
  std::string base_name() const {
    return name_.pinned ? std::string(name_.pinned->name) : name_.repository.substr(name_.repository.find('/') + 1);
  }
  fs::path checkpoint_folder() const { return work() / "checkpoint" / base_name(); }  // The model is named after it.
  std::string not_convertible() const { return repository_.name + " has no GGUF files, and cannot be converted: "; }

  /// A pinned model never changes, so this needs no network.
  std::optional<stored_model> pinned_and_present() const {
    auto present = name_.pinned ? store_.find(name_) : std::nullopt;
    if (!present || present->revision != name_.pinned->revision) return std::nullopt;
    if (name_.pinned->draft.bytes > 0 && !options_.no_draft && !present->has(&stored_file::name, "mtp")) return {};
    const auto lacks = [&](auto kind) { return std::ranges::none_of(present->files, kind); };
    if (name_.pinned->encoder > 0 && !options_.no_encoder && lacks(is_encoder)) return {};
    if (name_.pinned->checkpoint > 0 && options_.keep_checkpoint && lacks(&stored_file::is_checkpoint)) return {};
    return present;
  }

  /// Of a model that has all that is wanted.
  std::optional<stored_model> same_files() const {
    stored_model::read(record_.folder);  // Refuses to replace what a newer version wrote.
    for (const stored_model& model : store_.models()) {
      const bool answers_to_name =
          name_.pinned ? model.folder == record_.folder : boost::iequals(model.repository, record_.repository);
      const auto has = [&](const remote_file& file) { return model.has(&stored_file::id, file.id); };
      if (answers_to_name && model.origin == record_.origin && model.quant == record_.quant &&
          std::ranges::all_of(head_, has) && std::ranges::all_of(encoder_, has) &&
          (!options_.keep_checkpoint || std::ranges::all_of(model_, has))) {
        return model;
      }
    }
    return std::nullopt;
  }

  /// With `--verify`, reads the files, once.
  bool passes(const stored_model& model) {
    if (!options_.verify) return true;
    const auto is_sound = [&](const stored_file& file) {
      const bool is_unwanted = (options_.no_draft && file.is_head()) || (options_.no_encoder && is_encoder(file));
      if (is_unwanted && &file != &model.files.front()) return true;
      if (!file.id.empty() && id_of(model.folder / file.name, file.name, file.id, user_) == file.id) return true;
      user_.say("note: " + file.name + (file.id.empty() ? " has no recorded hash, and is made again" : " is damaged"));
      return false;
    };
    damaged_ = damaged_ || !std::ranges::all_of(model.files, is_sound);
    return !damaged_;
  }

  /// It may have been pulled under another name, which must keep its revision.
  void mend_in_place(const stored_model& model) {
    if (model.folder == record_.folder) return;
    record_.folder = model.folder;
    record_.revision = model.revision;
    lock();
  }

  void choose_gguf(const gguf_choices& choices) {
    const gguf_set& model = options_.usual_quant ? choices.usual_model(name_.quant) : choices.model(name_.quant);
    record_.quant = model.label;
    record_.type = model.type;
    model_ = model.files();
    if (options_.no_draft) return;
    try {
      head_ = head_files(hub_, choices, name_.repository);
    } catch (const interrupted&) {
      throw;
    } catch (const error& failure) {
      throw error(message("cannot get the draft head, which --no-draft does without: ", failure.what()));
    }
  }

  void choose_encoder() {
    if (auto file = encoder_for(model_.front(), repository_)) encoder_.push_back(*std::move(file));
  }

  /// Repositories also have encoders of kinds that Moraine lacks. Their models still read text.
  void drop_useless_encoder() {
    create_directories(work());
    download file(hub_, user_, encoder_.front(), work(), {});
    const std::string obstacle = try_encoder(file, work());
    if (obstacle.empty()) return;
    user_.say("note: the encoder for pictures is left out: " + obstacle);
    encoder_.clear();
  }

  void choose_checkpoint() try {
    model_ = checkpoint_files(hub_, repository_).list();
    const std::string quant = lower(name_.quant);
    if (!quant.empty() && quant != "q8_0" && quant != "bf16") {
      throw unsupported(message("the formats are Q8_0 and BF16, not ", name_.quant));
    }
    type_ = quant == "bf16" ? format_id::bf16 : format_id::q8_0;
    record_.quant = record_.type = gguf::type_name(*type_);
  } catch (const unsupported& refusal) {
    throw unsupported(not_convertible() + refusal.what());
  } catch (const damaged_file& fault) {
    throw unsupported(not_convertible() + fault.what());
  }

  void check_ids() {
    for (const auto* files : {&model_, &head_, &encoder_}) {
      for (const remote_file& file : *files) {
        if (file.id.empty() && repository_.gated) hub_.refuse_gated(file.repository);
        if (file.id.empty()) throw error(message(file.repository, ": the hub lists no hash for ", file.name));
      }
    }
    for (const remote_file& file : model_) record_.origin += (record_.origin.empty() ? "" : " ") + file.id;
    if (!name_.pinned) return;
    for (const std::string_view hash : name_.pinned->hashes) {
      if (record_.origin.find(hash) != std::string::npos) continue;
      throw error(message(repository_.name, ": the hub's files are not those of ", name_.pinned->name,
                          ": none has the SHA-256 ", hash));
    }
  }

  void lock() {
    detail::os::growing_file file = store_.lock_for(record_.folder);
    if (!file.try_lock()) user_.say("waiting for another pull of this model");
    while (!file.try_lock()) user_.pause(seconds(0.05));
    lock_.emplace(std::move(file));
  }

  void start(std::deque<download>& among, const remote_file& file) {
    std::vector<fs::path> copies{record_.folder / file.name, checkpoint_folder() / file.name};
    for (fs::path& place : store_.likely_copies(file)) {
      if (place != copies.front()) copies.push_back(std::move(place));
    }
    const download& started = among.emplace_back(hub_, user_, file, work(), copies);
    if (!type_ && is_foreign(file.name) && !started.is_copy_of(copies.front())) refuse_to_replace(file.name);
  }

  /// The user has put it beside a pulled model.
  bool is_foreign(const std::string& name) const {
    return old_ && std::ranges::count(old_->files, name, &stored_file::name) == 0 && exists(record_.folder / name);
  }

  [[noreturn]] void refuse_to_replace(const std::string& name) const {
    throw error((record_.folder / name).string() + " did not come from a pull, and would be replaced; move it first");
  }

  /// One that was kept is kept up to date.
  bool keeps_checkpoint() const {
    return options_.keep_checkpoint || (old_ && std::ranges::any_of(old_->files, &stored_file::is_checkpoint));
  }

  void agree() {
    std::uint64_t all = 0, to_fetch = 0, to_write = spare_disk;
    for (const auto* files : {&model_downloads_, &head_downloads_, &encoder_downloads_}) {
      for (const download& each : *files) {
        all += each.file().size;
        to_fetch += each.bytes_to_fetch();
        to_write += each.bytes_to_write();
      }
    }
    if (type_) to_write += type_ == format_id::q8_0 ? all * 55 / 100 : all;  // From 16 bits a weight, or more.

    user_.say(message(repository_.name, ":", record_.quant, head_.empty() ? "" : " and its draft head",
                      encoder_.empty() ? "" : " with its encoder for pictures", ": ", in_units(all),
                      to_fetch < all ? ", of which " + in_units(all - to_fetch) + " is here already" : "",
                      type_ ? ", to be converted" : ""));
    user_.say(message("licence: ", known_ ? known_->licence : repository_.licence, " (", hub_.page_of(repository_.name),
                      ")"));
    if (const std::uint64_t free = store_.free_bytes(); to_write > free) {
      throw error(message("this needs ", in_units(to_write), " in ", store_.root().string(), ", and ", in_units(free),
                          " is free; MORAINE_MODELS names another folder"));
    }
    if (to_fetch <= large_download || options_.yes) return;
    if (!user_.can_ask()) throw error(message("a download of ", in_units(to_fetch), " needs --yes, or a terminal"));
    if (!user_.agrees(message("Download ", in_units(to_fetch), " to ", record_.folder.string(), "?"))) {
      throw error("nothing was downloaded");
    }
  }

  void gather_gguf() {
    std::uint64_t to_fetch = 0;
    for (const download& each : model_downloads_) to_fetch += each.bytes_to_fetch();
    if (to_fetch > large_download) try_loading(model_downloads_, work(), repository_.name + " would not run: ");
    std::vector<fs::path> ready;
    for (auto* files : {&model_downloads_, &head_downloads_, &encoder_downloads_}) {
      for (download& each : *files) {
        each.finish();
        record_.files.push_back({each.file().name, each.file().size, each.file().id});
        ready.push_back(each.path());
      }
    }
    publish(ready);
  }

  void convert() {
    for (const remote_file& file : keeps_checkpoint() ? model_ : std::vector<remote_file>{}) {
      if (is_foreign(file.name) && id_of(record_.folder / file.name, file.name, file.id, user_) != file.id) {
        refuse_to_replace(file.name);
      }
    }
    for (download& each : model_downloads_) {
      if (!each.file().name.ends_with(".safetensors")) each.finish();
    }
    try_converting(model_downloads_, *type_, work(), not_convertible());
    for (download& each : model_downloads_) each.finish();

    remove_all(checkpoint_folder());  // It may hold files of another revision.
    create_directories(checkpoint_folder());
    for (download& each : model_downloads_) each.move_to(checkpoint_folder() / each.file().name);
    const std::uint64_t total = std::accumulate(model_.begin(), model_.end(), std::uint64_t{0},
                                                [](auto sum, const remote_file& file) { return sum + file.size; });
    std::vector<fs::path> ready =
        convert_checkpoint(checkpoint_folder(), work() / "converted", *type_,
                           [&](double share) { user_.progress("converting", share * total, total); });
    const std::string name = file_name(base_name() + '-' + lower(record_.quant) + ".gguf");
    for (const fs::path& made : ready) {
      const std::string own = record_.files.empty() ? name : file_name("mmproj-" + name);
      record_.files.push_back({own, file_size(made), id_of(made, own, "", user_)});
    }
    for (const remote_file& file : keeps_checkpoint() ? model_ : std::vector<remote_file>{}) {
      record_.files.push_back({file.name, file.size, file.id});
      ready.push_back(checkpoint_folder() / file.name);
    }
    publish(ready);
  }

  /// Enters in the record the old head, encoder and checkpoint, where nothing takes their place. Returns the other
  /// files.
  std::vector<stored_file> keep_what_has_no_successor() {
    const bool new_checkpoint = std::ranges::any_of(record_.files, &stored_file::is_checkpoint);
    const bool new_encoder = std::ranges::any_of(record_.files, is_encoder);
    std::vector<stored_file> outdated = record_.files;
    if (!old_) return outdated;
    outdated.push_back(old_->files.front());
    for (const stored_file& file : old_->files | std::views::drop(1)) {
      const bool stays = file.is_head()     ? head_.empty()
                         : is_encoder(file) ? !new_encoder
                                            : file.is_checkpoint() && !new_checkpoint;
      if (!stays) outdated.push_back(file);
      if (stays && size_of(record_.folder / file.name) == file.size) record_.files.push_back(file);
    }
    return outdated;
  }

  /// All is written before anything goes. Then old files go before new ones come, the file to load comes last, and then
  /// the record: whenever this is cut off, nothing loads a mixed or partial set.
  void publish(const std::vector<fs::path>& ready) {
    const std::vector<stored_file> outdated = keep_what_has_no_successor();
    record_.write(work() / "record");
    remove(record_.folder / stored_model::record_name);
    for (const stored_file& file : outdated) remove(record_.folder / file.name);
    for (std::size_t i = ready.size(); i-- > 0;)
      detail::os::move_file(ready[i], record_.folder / record_.files[i].name);
    detail::os::move_file(work() / "record", record_.folder / stored_model::record_name);
    remove_all(work());
  }

  const pull_options& options_;
  model_name name_;
  const catalogue_entry* known_ = find_entry(&catalogue_entry::repository, name_.repository);
  store store_;
  terminal user_;
  client hub_{user_};
  repository repository_;
  std::vector<remote_file> model_, head_, encoder_;
  std::optional<format_id> type_;  ///< To convert to.
  stored_model record_;
  std::optional<stored_model> old_;  ///< What is in its folder so far.
  bool damaged_ = false;
  std::optional<detail::os::growing_file> lock_;
  std::deque<download> model_downloads_, head_downloads_, encoder_downloads_;
};

}  // namespace moraine::server::hub
