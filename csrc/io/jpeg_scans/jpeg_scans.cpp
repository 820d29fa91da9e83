#include "io/jpeg_scans/jpeg_scans.h"

namespace pyrobust::io {
namespace {

struct CannotFollow {};

void require(bool holds) {
  if (!holds) throw CannotFollow{};
}

struct HuffmanTable {
  int counts[16] = {};  // of the codes of each length
  std::vector<uint8_t> symbols;
};

struct Component {
  int id, across, down;  // its blocks in one MCU
  const HuffmanTable *dc = nullptr, *ac = nullptr;
  std::vector<uint64_t> nonzero = {};  // for each block, a bit for each coefficient
};

// Follows the codes of ITU-T T.81, annexes F and G, without computing a coefficient.
class Walker {
 public:
  Walker(const uint8_t* bytes, int64_t size) : bytes_(bytes), size_(size) {}

  void walk(std::vector<UnreadBytes>& unread) {
    for (int marker; (marker = pass_to_marker(unread, true)) != 0xd9;) {
      if (marker >= 0xd0 && marker <= 0xd8) continue;
      const int64_t length = word(), end = at_ + length - 2;
      require(length >= 2);
      if (marker >= 0xc0 && marker <= 0xc2) read_frame(marker == 0xc2);
      if (marker == 0xdd) interval_ = word();
      while (marker == 0xc4 && at_ < end) read_table();
      if (marker == 0xda) {
        walk_scan(unread);
      } else {
        at_ = end;
      }
    }
  }

 private:
  int byte() {
    require(at_ < size_);
    return bytes_[at_++];
  }

  int word() {
    const int high = byte();
    return high << 8 | byte();
  }

  int next_marker() {
    for (int last = 0, next = byte();; last = next, next = byte()) {
      if (last == 0xff && next >= 0xc0 && next != 0xff) return next;
    }
  }

  int pass_to_marker(std::vector<UnreadBytes>& unread, bool well_ended) {
    const int64_t begin = at_;
    const int marker = next_marker();
    if (at_ - 2 > begin) unread.emplace_back(begin, at_ - 2, well_ended);
    return marker;
  }

  int bits(int count) {
    while (held_ < count) {
      const int next = byte();
      if (next == 0xff) require(byte() == 0);
      buffer_ = buffer_ << 8 | next;
      held_ += 8;
    }
    held_ -= count;
    return buffer_ >> held_ & ((1u << count) - 1);
  }

  int symbol(const HuffmanTable& table) {
    int rank = 0, shorter = 0;
    for (const int count : table.counts) {
      rank = 2 * rank + bits(1);
      if (rank < count) return table.symbols[shorter + rank];
      rank -= count;
      shorter += count;
    }
    throw CannotFollow{};
  }

  void read_frame(bool progressive) {
    require(components_.empty());
    progressive_ = progressive;
    byte();  // the precision
    height_ = word();
    width_ = word();
    require(height_ * width_ / 2048 <= size_);  // a block takes a bit at least
    const int count = byte();
    require(count <= 4);
    for (int i = 0; i < count; ++i) {
      const int id = byte(), sampling = byte();
      byte();  // the quantisation table
      components_.push_back({id, sampling >> 4, sampling & 15});
      require(sampling >> 4 && sampling & 15);
      most_across_ = greater(most_across_, sampling >> 4);
      most_down_ = greater(most_down_, sampling & 15);
    }
  }

  void read_table() {
    const int name = byte();
    HuffmanTable& table = tables_[name >> 4 & 1][name & 3];
    int total = 0;
    for (int& count : table.counts) total += count = byte();
    table.symbols.resize(total);
    for (uint8_t& each : table.symbols) each = byte();
  }

  std::vector<Component*> read_scan_header() {
    std::vector<Component*> scanned;
    for (int left = byte(); left > 0; --left) {
      const int id = byte(), names = byte();
      for (Component& component : components_) {
        if (component.id != id) continue;
        component.dc = &tables_[0][names >> 4 & 3];
        component.ac = &tables_[1][names & 3];
        scanned.push_back(&component);
      }
    }
    first_ = byte();
    last_ = byte();
    refining_ = byte() >> 4;
    if (!progressive_) first_ = 0, last_ = 63, refining_ = false;
    require(!scanned.empty() && last_ < 64 && (first_ == 0 || scanned.size() == 1));
    return scanned;
  }

  void walk_scan(std::vector<UnreadBytes>& unread) {
    const std::vector<Component*> scanned = read_scan_header();
    Component& lead = *scanned[0];
    const bool alone = scanned.size() == 1;  // then an MCU is one block
    const int64_t units = divide_up(width_ * (alone ? lead.across : 1), int64_t{8} * most_across_) *
                          divide_up(height_ * (alone ? lead.down : 1), int64_t{8} * most_down_);
    if (first_ > 0) lead.nonzero.resize(units);
    for (int64_t unit = 0; unit < units; ++unit) {
      if (unit > 0 && interval_ > 0 && unit % interval_ == 0) {
        end_interval(unread);
        require(next_marker() == 0xd0 + (unit / interval_ - 1) % 8);
      }
      for (const Component* component : scanned) {
        for (int left = alone ? 1 : component->across * component->down; left > 0; --left) {
          uint64_t unused = 0;
          walk_block(*component, first_ > 0 ? lead.nonzero[unit] : unused);
        }
      }
    }
    end_interval(unread);
  }

  void end_interval(std::vector<UnreadBytes>& unread) {
    const int spare = held_;
    pass_to_marker(unread, bits(spare) == (1 << spare) - 1);
    at_ -= 2;
    empty_blocks_ = 0;
  }

  void walk_block(const Component& component, uint64_t& nonzero) {
    if (first_ == 0) bits(refining_ ? 1 : symbol(*component.dc) & 15);
    int k = greater(first_, 1);
    for (; k <= last_ && empty_blocks_ == 0; ++k) {
      const int code = symbol(*component.ac), zeros = code >> 4, size = code & 15;
      if (size == 0 && zeros < 15) {
        empty_blocks_ = progressive_ ? (1 << zeros) + bits(zeros) : 1;
        break;
      }
      bits(size);
      k = refining_ ? refine(nonzero, k, zeros) : k + zeros;
      require(k <= last_ || size == 0);
      if (size > 0) nonzero |= uint64_t{1} << k;
    }
    if (empty_blocks_ == 0) return;
    if (refining_) refine(nonzero, k, 64);
    --empty_blocks_;
  }

  // Passes `zeros` zero coefficients, and the bit that corrects each other one on the way.
  int refine(uint64_t nonzero, int k, int zeros) {
    for (; k <= last_; ++k) {
      if (nonzero >> k & 1) {
        bits(1);
      } else if (zeros-- == 0) {
        break;
      }
    }
    return k;
  }

  const uint8_t* bytes_;
  int64_t size_, at_ = 0;
  uint32_t buffer_ = 0;
  int held_ = 0;

  int64_t height_ = 0, width_ = 0, interval_ = 0;
  int most_across_ = 1, most_down_ = 1;
  bool progressive_ = false;
  std::vector<Component> components_;
  HuffmanTable tables_[2][4];

  int first_ = 0, last_ = 63, empty_blocks_ = 0;  // of this scan
  bool refining_ = false;
};

}  // namespace

std::vector<UnreadBytes> unread_jpeg_bytes(const Array& file) {
  std::vector<UnreadBytes> unread;
  try {
    Walker(file.data<uint8_t>(), file.count()).walk(unread);
  } catch (const CannotFollow&) {
    // libjpeg will say what is wrong there.
  }
  return unread;
}

}  // namespace pyrobust::io
