/* Takes a policy into RAM, in the form that docs/protocol.md specifies, and runs it.
 *
 * There are two banks. A policy runs in one while the next arrives in the other, and takes over
 * only when all of it has been validated. So an upload that is refused or broken off changes
 * nothing, and a step needs no checks.
 */
#ifndef EE_LOADER_H
#define EE_LOADER_H

#include <stddef.h>

#include "ee_config.h"
#include "ee_shape.h"
#include "ee_tables.h"

#define EE_UPLOADED_ACTIONS ((EE_BUFFER_BYTES - 1u) / 4u) /* one answer must fit a reply */

/* Why an upload is refused. These continue the list in ee_agent.h. */
enum { EE_TOO_BIG = 6, EE_BAD_POLICY, EE_UNKNOWN_FEATURE };

enum { EE_SCALED, EE_GRID };                           /* kinds of feature */
enum { EE_CHOICE = 1, EE_LOWEST = 2, EE_MASKED = 4 };  /* flags of the action stage */
enum { EE_LIMITED = 8 };                               /* beside them: it has sensor limits */
enum { EE_SEVERAL = 16 };                              /* its choice has parts, with flags each */
enum { EE_START, EE_SAFE, EE_COUNT, EE_CENTRE, EE_GAIN, EE_PART_NUMBERS }; /* of such a part */

/* Points to the parts of a valid policy in its bank. */
typedef struct {
    ee_shape shape;
    uint8_t stage, command_numbers;
    bool has_path;
    uint16_t limits, derived, features, inputs, grids, nodes, outputs, remembered;
    uint32_t state; /* of a slot: the remembered nodes, then the signal path's */
    const ee_index *limited_observations;
    const float *limit_numbers;
    const ee_index *derived_indices, *feature_indices, *remembered_nodes, *action_indices, *layout;
    const float *derived_numbers, *feature_numbers, *action_numbers, *weights;
    float *observation; /* with room for the derived signals after it */
    float *values, *states;
    unsigned *cells;
} ee_loaded;

/* Holds a policy as it was sent, then its working memory, then the state of each slot. */
typedef union {
    uint8_t bytes[EE_UPLOAD_BYTES];
    ee_index indices[EE_UPLOAD_BYTES / sizeof(ee_index)];
    float numbers[EE_UPLOAD_BYTES / sizeof(float)];
    unsigned cells[EE_UPLOAD_BYTES / sizeof(unsigned)];
} ee_bank;

/* All zeros is a loader with no policy. */
typedef struct {
    ee_loaded loaded;
    size_t received;
    uint8_t spare; /* the bank that is being filled */
    ee_bank banks[2];
} ee_loader;

/* Takes the next piece of an upload. After the last one, the policy is `loader->loaded`, with every
 * slot at the start of an episode. Returns 0, or why the piece is refused. */
uint8_t ee_loader_take(ee_loader *loader, const uint8_t *piece, size_t length, bool first,
                       bool last);

/* Steps an uploaded policy, with the arguments and result of ee_policy_step. */
bool ee_loaded_step(const ee_loaded *policy, uint8_t slot, bool first, const float *observation,
                    ee_action *action);

#endif
