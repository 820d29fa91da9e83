#include "memory.h"

#include <unordered_map>

#include "fault.h"

namespace simulator {
namespace {

constexpr int kAllocationShift = 36;
constexpr uint64_t kFirstSlot = 1 << 18, kSlots = 1 << 18;

// Never destroyed: Python frees tensors until the very end.
auto& allocations = *new std::unordered_map<uint64_t, Region>;

uint64_t nearest_slot(uint64_t address, int shift) {
  return (address + (uint64_t{1} << (shift - 2))) >> shift;
}

}  // namespace

uint64_t map_allocation(char* data, size_t bytes) {
  static uint64_t count = 0;  // a slot is reused as late as can be
  uint64_t slot;
  do {
    slot = kFirstSlot + count++ % kSlots;
  } while (allocations.contains(slot));
  Region& region = allocations[slot];
  region.data = data;
  region.bytes = bytes;
  return region.address = slot << kAllocationShift;
}

void unmap_allocation(uint64_t address) { allocations.erase(address >> kAllocationShift); }

Region& find_region(uint64_t address, size_t bytes, std::vector<Region>& variables) {
  Region* region = nullptr;
  const uint64_t slot = nearest_slot(address, kAllocationShift);
  if (const uint64_t index = nearest_slot(address, kVariableShift) - 1; index < variables.size()) {
    region = &variables[index];
  } else if (const auto found = allocations.find(slot); found != allocations.end()) {
    region = &found->second;
  } else {
    fail("address ", reinterpret_cast<void*>(address), " is not in device memory: it is ",
         slot < kFirstSlot ? "null, or a pointer to host memory" : "freed, or far out of bounds");
  }
  if (!region->holds(address, bytes)) {
    fail("out of bounds: ", bytes, " bytes at offset ", int64_t(address - region->address), " of ",
         region->name, ", which has ", region->bytes);
  }
  return *region;
}

char* device_bytes(const void* pointer, size_t bytes) {
  std::vector<Region> no_variables;
  const auto address = reinterpret_cast<uint64_t>(pointer);
  const Region& region = find_region(address, bytes, no_variables);
  return region.data + (address - region.address);
}

}  // namespace simulator
