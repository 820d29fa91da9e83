#pragma once

namespace pyrobust::runtime {

// Kills this process and its group once the trainer is gone, even if it is stuck in native code.
// Linux's parent-death signal will not do: it follows the parent thread, or the fork server.
void die_with(int trainer_pid);

}  // namespace pyrobust::runtime
