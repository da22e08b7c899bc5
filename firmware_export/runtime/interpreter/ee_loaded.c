/* Steps an uploaded policy: its signal path, features, network and action stage, in the host's order
 * of operations. ee_loader.c has validated all that this reads. */
#include "ee_path.h"

/* Tests the exponent's bits, which is cheap without an FPU. */
static bool all_finite(const float *observation, uint16_t count)
{
    while (count--) {
        ee_action view;
        view.command = *observation++;
        if ((view.bits & 0x7F800000u) == 0x7F800000u) {
            return false;
        }
    }
    return true;
}

static bool past_limits(const ee_loaded *policy, const float *observation)
{
    const float *ends = policy->limit_numbers;

    for (uint16_t index = 0; index < policy->limits; index++, ends += 2) {
        const float reading = observation[policy->limited_observations[index]];
        if (reading < ends[0] || reading > ends[1]) {
            return true;
        }
    }
    return false;
}

static void compute_inputs(const ee_loaded *policy, const float *observation)
{
    const ee_index *index = policy->feature_indices;
    const float *number = policy->feature_numbers;
    float *input = policy->values;
    unsigned *cell = policy->cells;

    for (uint16_t left = policy->features; left; left--) {
        if (*index++ == EE_SCALED) {
            const float clipped = ee_clamp(observation[*index++], number[0], number[1]);
            *input++ = (clipped - number[2]) * number[3];
            number += 4;
            continue;
        }
        *cell = 0;
        for (ee_index axes = *index++; axes; axes--, index += 2, number += 2) {
            const float position = (observation[index[0]] - number[0]) * number[1];
            const float last = (float)(index[1] - 1);
            const float inside = position > 0.0f ? ee_clamp(position, 0.0f, last) : 0.0f;
            *cell = *cell * index[1] + (unsigned)inside;
        }
        cell++;
    }
}

/* Returns the index of the first best output of those that are allowed, or -1 if none is. */
static int32_t best_of(const float *output, uint16_t count, ee_index flags, const ee_index *mask,
                       const float *observation)
{
    int32_t best = -1;

    for (uint16_t index = 0; index < count; index++) {
        if ((flags & EE_MASKED) && !(observation[mask[index]] > 0.0f)) {
            continue;
        }
        if (best < 0 ||
            (flags & EE_LOWEST ? output[index] < output[best] : output[index] > output[best])) {
            best = index;
        }
    }
    return best;
}

static void choose(const ee_loaded *policy, const float *observation, const float *output,
                   ee_action *action)
{
    const ee_index *index = policy->action_indices;
    const float *number = policy->action_numbers;
    const bool several = policy->stage & EE_SEVERAL;

    for (uint16_t part = 0; part < policy->shape.actions; part++) {
        const ee_index flags = several ? *index++ : policy->stage;
        int32_t best = -1;

        if (output && flags) {
            const uint16_t count = several ? (uint16_t)number[EE_COUNT] : policy->outputs;
            best = best_of(output, count, flags, index, observation);
            output += count;
            index += flags & EE_MASKED ? count : 0;
        } else if (output) {
            const float position = number[EE_CENTRE] + number[EE_GAIN] * *output++;
            best = (int32_t)ee_clamp(position, 0.0f, number[EE_COUNT] - 1.0f);
        }
        action[part].choice = best < 0 ? (int32_t)number[EE_SAFE] : (int32_t)number[EE_START] + best;
        number += several ? EE_PART_NUMBERS : 0;
    }
}

/* With no `output`, the action is the safe one. */
static void act(const ee_loaded *policy, const float *observation, const float *output,
                ee_action *action)
{
    const float *number = policy->action_numbers;

    if (policy->shape.discrete) {
        choose(policy, observation, output, action);
        return;
    }
    for (uint16_t index = 0; index < policy->outputs; index++, number += policy->command_numbers) {
        action[index].command =
            output ? ee_clamp(number[2] + number[3] * output[index], number[0], number[1])
                   : number[4];
    }
}

/* Runs the features and the network, and returns the outputs. */
static const float *run_network(const ee_loaded *policy, float *state, const float *signals)
{
    float *node = policy->values + policy->inputs, *memory = node + policy->nodes;

    for (uint16_t index = 0; index < policy->remembered; index++) {
        memory[index] = state[index];
    }
    compute_inputs(policy, signals);
    ee_run_tables(policy->layout, policy->weights, policy->cells, policy->values, node);
    for (uint16_t index = 0; index < policy->remembered; index++) {
        state[index] = node[policy->remembered_nodes[index]];
    }
    return memory - policy->outputs;
}

bool ee_loaded_step(const ee_loaded *policy, uint8_t slot, bool first, const float *observation,
                    ee_action *action)
{
    float *state = policy->states + slot * (size_t)policy->state;
    float *path = state + policy->remembered;
    const bool fault = !all_finite(observation, policy->shape.observations) ||
                       past_limits(policy, observation) || ee_path_overflows(policy, observation);

    for (size_t index = 0; first && index < policy->state; index++) {
        state[index] = 0.0f;
    }
    if (policy->has_path && !fault) {
        ee_path_derive(policy, path, observation);
        observation = policy->observation;
    }
    act(policy, observation, fault ? NULL : run_network(policy, state, observation), action);
    if (policy->has_path) {
        ee_path_store_action(policy, path, fault, action);
    }
    return fault;
}
