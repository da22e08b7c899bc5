/* The functions that you write for your rig. All but rig_setup run inside the fixed-rate loop, so
 * none of them may wait, or print. rig_config.h gives each signal's meaning and unit. */
#ifndef RIG_H
#define RIG_H

#include <stdbool.h>
#include <stdint.h>

#include "rig_config.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Set up the pins, once, with the actuator off. */
void rig_setup(void);

/* Switch the actuator's driver. It is on only from arming until the safe action that ends it. */
void rig_power(bool on);

/* Read the sensors. It is called in every period, armed or not, so it can keep rates and filters.
 * An observation that is left as it is, not a number, stops the rig. */
void rig_read(float observation[RIG_OBSERVATIONS]);

/* False ends the episode, as `done` does in the task. The policy never acts on such a reading. */
bool rig_within_limits(const float observation[RIG_OBSERVATIONS]);

/* Set the actuator. The action is always finite and within the task's bounds. */
void rig_drive(const rig_action action[RIG_ACTIONS]);

/* Called in every period before an episode, with `step` from 0, until it returns true. `action`
 * holds the safe action: change it to steer back. The way back usually begins outside the limits,
 * so here keeping to them is up to you. */
bool rig_return_to_start(uint32_t step, const float observation[RIG_OBSERVATIONS],
                         rig_action action[RIG_ACTIONS]);

#ifdef __cplusplus
}
#endif

#endif
