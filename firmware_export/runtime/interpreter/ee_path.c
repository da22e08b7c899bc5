#include "ee_path.h"

#define FAULT_MAGNITUDE_BITS 0x53800000u /* of the float 2^40 */

static bool too_large(const ee_loaded *policy, const float *observation, ee_index signal)
{
    ee_action view;
    view.command = signal < policy->shape.observations ? observation[signal] : 0.0f;
    return (view.bits & 0x7FFFFFFFu) >= FAULT_MAGNITUDE_BITS;
}

bool ee_path_overflows(const ee_loaded *policy, const float *observation)
{
    const ee_index *index = policy->derived_indices;

    for (uint16_t left = policy->derived; left; left--) {
        const ee_stage_kind kind = ee_stage_kind_of(*index);
        if (*index != EE_CLIP && *index != EE_LAST_ACTION) {
            for (unsigned source = kind.sources; source; source--) {
                if (too_large(policy, observation, index[source])) {
                    return true;
                }
            }
        }
        index += kind.indices;
    }
    return false;
}

static float last_action(const ee_loaded *policy, const float *state, uint16_t index)
{
    const size_t safe = policy->shape.discrete ? (size_t)index * EE_PART_NUMBERS + EE_SAFE
                                               : (size_t)index * policy->command_numbers + 4;
    return ee_recall(state[0], state[1 + index], policy->action_numbers[safe]);
}

/* Pushes x into a delay line of one value or more. The first step fills the line. */
static void push(float progress, float *line, unsigned length, float x)
{
    while (--length) {
        line[length] = ee_recall(progress, line[length - 1], x);
    }
    line[0] = x;
}

void ee_path_derive(const ee_loaded *policy, float *state, const float *observation)
{
    const ee_index *index = policy->derived_indices;
    const float *number = policy->derived_numbers, *signals = policy->observation, progress = state[0];
    float *next = policy->observation, *kept = state + 1 + policy->shape.actions;

    for (uint16_t left = policy->shape.observations; left; left--) {
        *next++ = *observation++;
    }
    for (uint16_t left = policy->derived; left; left--, next++) {
        const ee_stage_kind kind = ee_stage_kind_of(*index);
        const unsigned inputs = *index == EE_DELAY ? index[2] : kind.past_inputs;
        float *const outputs = kept + inputs;

        if (*index == EE_LAST_ACTION) {
            *next = last_action(policy, state, index[1]);
        } else {
            *next = ee_run_stage(index, number, progress, outputs - kind.past_inputs, signals);
        }
        if (inputs) {
            push(progress, kept, inputs, signals[index[1]]);
        }
        if (kind.past_outputs) {
            push(progress, outputs, kind.past_outputs, *next);
        }
        kept = outputs + kind.past_outputs;
        index += kind.indices;
        number += kind.numbers;
    }
}

void ee_path_store_action(const ee_loaded *policy, float *state, bool fault, ee_action *action)
{
    for (uint16_t index = 0; index < policy->shape.actions; index++, action++) {
        if (policy->shape.discrete) {
            state[1 + index] = (float)action->choice;
            continue;
        }
        const float most = policy->action_numbers[(size_t)index * policy->command_numbers + 5];
        if (most > 0.0f && !fault) {
            action->command = ee_slew(action->command, last_action(policy, state, index), most);
        }
        state[1 + index] = action->command;
    }
    state[0] = fault ? ee_clamp(state[0], 0.0f, 1.0f) : 2.0f;
}
