// A probe that keeps what the layers of one sequence showed, over any number of steps.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/model/probe.hpp"

namespace moraine::detail {

/// Rows by position.
template <class T>
class recorded_rows {
 public:
  void put(int first, int rows, std::span<const T> values, int kept_from) {
    const std::size_t width = values.size() / rows;
    if (std::ssize(rows_) < first + rows) rows_.resize(first + rows);
    for (int row = std::max(0, kept_from - first); row < rows; ++row) {
      rows_[first + row].assign(values.begin() + row * width, values.begin() + (row + 1) * width);
    }
  }

  /// Empty for a row that was not shown or not kept.
  std::span<const T> operator[](int position) const {
    return position < std::ssize(rows_) ? std::span<const T>(rows_[position]) : std::span<const T>();
  }

 private:
  std::vector<std::vector<T>> rows_;
};

struct recorded_layer {
  std::map<probed, recorded_rows<float>> values;
  recorded_rows<std::int32_t> experts, blocks;
};

class layer_record final : public layer_probe {
 public:
  int position = 0;   ///< Of the next step's first row.
  int kept_from = 0;  ///< Of earlier positions only the mixers' inputs are kept, which later rows depend on.
  std::set<int> skipped_layers;
  std::map<int, recorded_layer> layers;

  bool wants(int layer) const override { return !skipped_layers.contains(layer); }
  void values(probed what, int layer, int first_row, int rows, std::span<const float> all) override {
    layers[layer].values[what].put(position + first_row, rows, all, what == probed::mixer_in ? 0 : kept_from);
  }
  void experts(int layer, int first_row, int rows, std::span<const std::int32_t> chosen) override {
    layers[layer].experts.put(position + first_row, rows, chosen, kept_from);
  }
  void blocks(int layer, int first_row, int rows, std::span<const std::int32_t> chosen) override {
    layers[layer].blocks.put(position + first_row, rows, chosen, kept_from);
  }
};

}  // namespace moraine::detail
