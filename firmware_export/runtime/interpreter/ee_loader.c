/* Validates an upload. What passes stays inside its bank, takes time in proportion to its size, and gives
 * finite actions within its own bounds. */
#include "ee_path.h"

#define PLAIN_FORMAT 1u
#define PATH_FORMAT 2u
#define HEADER_BYTES 24u
#define LARGEST 1e12f            /* of weights and node values, so that no sum overflows */
#define LARGEST_INPUT 2e12f      /* the same, with room for rounding */
#define FINITE 3.4028235e38f
#define EXACT_INTEGERS 16777216.0f

/* The header's 16-bit fields, by their place. Format, stage and hash come before them. */
enum { OBSERVATIONS = 5, FEATURES, NODES, OUTPUTS, REMEMBERED, INDICES, DERIVED };

/* Reads the two lists. After the first fault it gives only zeros, which end every loop. */
typedef struct {
    const ee_index *index, *indices_end;
    const float *number, *numbers_end;
    uint8_t fault;
} reader;

static void refuse_unless(reader *from, bool holds, uint8_t reason)
{
    if (!holds && !from->fault) {
        from->fault = reason;
    }
}

static void require(reader *from, bool holds)
{
    refuse_unless(from, holds, EE_BAD_POLICY);
}

static ee_index next_index(reader *from)
{
    require(from, from->index < from->indices_end);
    return from->fault ? 0 : *from->index++;
}

static void indices_below(reader *from, uint16_t count, uint32_t limit)
{
    while (count-- && !from->fault) {
        require(from, next_index(from) < limit);
    }
}

/* Returns false for NaN. */
static bool within(float value, float low, float high)
{
    return value >= low && value <= high;
}

static float next_number(reader *from, float low, float high)
{
    require(from, from->number < from->numbers_end && within(*from->number, low, high));
    return from->fault ? 0.0f : *from->number++;
}

static uint32_t signals(const ee_loaded *policy)
{
    return (uint32_t)policy->shape.observations + policy->derived;
}

static void read_limits(reader *from, ee_loaded *policy)
{
    policy->limits = next_index(from);
    policy->limited_observations = from->index;
    policy->limit_numbers = from->number;
    for (uint16_t left = policy->limits; left && !from->fault; left--) {
        indices_below(from, 1, policy->shape.observations);
        next_number(from, next_number(from, -FINITE, FINITE), FINITE);
    }
}

/* Within these bounds no signal outgrows 2^40, which is all that the path takes of a reading. */
static void read_path(reader *from, ee_loaded *policy)
{
    for (uint32_t signal = policy->shape.observations; signal < signals(policy) && !from->fault;
         signal++) {
        const ee_index number = next_index(from);
        refuse_unless(from, number < ee_stage_kind_count, EE_UNKNOWN_FEATURE);
        if (from->fault) {
            return;
        }
        const ee_stage_kind kind = ee_stage_kind_of(number);
        const ee_index usual = (ee_index)(kind.past_inputs + kind.past_outputs);
        indices_below(from, kind.sources, number == EE_LAST_ACTION ? policy->shape.actions : signal);
        const ee_index kept = kind.sources == 1 ? next_index(from) : usual;
        require(from, number == EE_DELAY ? kept > 0 : kept == usual);
        policy->state += kept;
        for (unsigned left = kind.numbers; left; left--) {
            next_number(from, kind.low, kind.high);
        }
    }
}

static void read_scaled(reader *from, ee_loaded *policy)
{
    indices_below(from, 1, signals(policy));
    const float low = next_number(from, -FINITE, FINITE), high = next_number(from, low, FINITE);
    const float centre = next_number(from, -FINITE, FINITE);
    const float gain = next_number(from, -FINITE, FINITE);
    require(from, within((low - centre) * gain, -LARGEST_INPUT, LARGEST_INPUT));
    require(from, within((high - centre) * gain, -LARGEST_INPUT, LARGEST_INPUT));
    policy->inputs++;
}

static void read_grid(reader *from, ee_loaded *policy)
{
    uint32_t width = 1;

    for (ee_index axes = next_index(from); axes && !from->fault; axes--) {
        indices_below(from, 1, signals(policy));
        width *= next_index(from);
        require(from, width >= 1 && width <= UINT16_MAX);
        next_number(from, -FINITE, FINITE);
        next_number(from, 0.0f, LARGEST);
    }
    policy->grids++;
}

static void read_features(reader *from, ee_loaded *policy)
{
    for (uint16_t left = policy->features; left && !from->fault; left--) {
        const ee_index kind = next_index(from);
        refuse_unless(from, kind == EE_SCALED || kind == EE_GRID, EE_UNKNOWN_FEATURE);
        (kind == EE_GRID ? read_grid : read_scaled)(from, policy);
    }
}

static float next_whole_number(reader *from, float low, float high)
{
    const float number = next_number(from, low, high);
    require(from, number == (float)(int32_t)number);
    return number;
}

static void read_choices(reader *from, const ee_loaded *policy)
{
    uint32_t outputs = 0;

    for (uint16_t left = policy->shape.actions; left && !from->fault; left--) {
        const float start = next_whole_number(from, -EXACT_INTEGERS, EXACT_INTEGERS);
        const float safe = next_whole_number(from, start, EXACT_INTEGERS);
        ee_index flags = policy->stage;
        uint32_t count = policy->outputs;

        if (flags & EE_SEVERAL) {
            flags = next_index(from);
            refuse_unless(from, flags <= (EE_CHOICE | EE_LOWEST | EE_MASKED), EE_UNKNOWN_FEATURE);
            require(from, flags == 0 || (flags & EE_CHOICE));
            count = (uint32_t)next_whole_number(from, 1.0f, EXACT_INTEGERS);
            next_number(from, -FINITE, FINITE);
            next_number(from, -LARGEST, LARGEST);
        }
        const int32_t end = (int32_t)start + (int32_t)count;
        outputs += flags ? count : 1u;
        require(from, (int32_t)safe < end && end <= (int32_t)EXACT_INTEGERS &&
                          outputs <= policy->outputs);
        indices_below(from, flags & EE_MASKED ? (uint16_t)count : 0, policy->shape.observations);
    }
    require(from, outputs == policy->outputs);
}

static void read_commands(reader *from, const ee_loaded *policy)
{
    require(from, policy->stage == 0);
    for (uint16_t left = policy->outputs; left && !from->fault; left--) {
        const float most = policy->has_path ? LARGEST : FINITE;
        const float low = next_number(from, -most, most), high = next_number(from, low, most);
        next_number(from, -FINITE, FINITE);
        next_number(from, -LARGEST, LARGEST);
        next_number(from, low, high);
        if (policy->has_path) {
            next_number(from, 0.0f, LARGEST);
        }
    }
}

/* Reads one span of a group that `done` nodes precede. Returns how many weights it has. */
static uint32_t read_span(reader *from, const ee_loaded *policy, uint32_t done)
{
    uint32_t count = next_index(from);
    const uint32_t first = next_index(from), memory = (uint32_t)policy->inputs + policy->nodes;

    if (count == 0) {
        const uint32_t cell = next_index(from);
        count = next_index(from);
        require(from, first < policy->grids && count > 0 && cell + count <= UINT16_MAX);
    } else {
        /* A later node's value would be left over from another slot's step. */
        require(from, first + count <= (first < memory ? policy->inputs + done
                                                       : memory + policy->remembered));
    }
    return count;
}

static void read_network(reader *from, const ee_loaded *policy)
{
    uint32_t done = 0, nodes;

    while ((nodes = next_index(from)) != 0) {
        uint32_t each = EE_NODE_HEAD;
        refuse_unless(from, next_index(from) < EE_ACTIVATIONS, EE_UNKNOWN_FEATURE);
        for (ee_index spans = next_index(from); spans && !from->fault; spans--) {
            each += read_span(from, policy, done);
        }
        done += nodes;
        require(from, done <= policy->nodes);
        while (nodes-- && !from->fault) {
            for (uint32_t left = each; left && !from->fault; left--) {
                next_number(from, -LARGEST, LARGEST);
            }
        }
    }
    require(from, done == policy->nodes);
}

/* Allocates the words of `bank` from `used` on. Returns false if not even one slot fits. */
static bool allocate(ee_bank *bank, size_t used, ee_loaded *policy)
{
    const uint32_t words = EE_UPLOAD_BYTES / 4u;
    const uint32_t values = (uint32_t)used + signals(policy);
    const uint32_t cells = values + policy->inputs + policy->nodes + policy->remembered;
    const uint32_t states = cells + policy->grids;
    uint32_t end = states;

    while (policy->shape.slots < EE_SLOTS && end + policy->state <= words) {
        policy->shape.slots++;
        end += policy->state;
    }
    if (policy->shape.slots == 0) {
        return false;
    }
    for (uint32_t word = states; word < end; word++) {
        bank->numbers[word] = 0.0f;
    }
    policy->observation = bank->numbers + used;
    policy->values = bank->numbers + values;
    policy->cells = bank->cells + cells * (4u / sizeof(unsigned));
    policy->states = bank->numbers + states;
    return true;
}

static uint8_t validate(ee_bank *bank, size_t length, ee_loaded *policy)
{
    const ee_index *header = bank->indices;

    if (length < HEADER_BYTES || length % 4u) {
        return EE_BAD_POLICY;
    }
    policy->has_path = bank->bytes[0] == PATH_FORMAT;
    if ((bank->bytes[0] != PLAIN_FORMAT && !policy->has_path) ||
        bank->bytes[1] > (EE_CHOICE | EE_LIMITED | EE_SEVERAL)) {
        return EE_UNKNOWN_FEATURE;
    }
    policy->stage = bank->bytes[1] & (EE_CHOICE | EE_LOWEST | EE_MASKED | EE_SEVERAL);
    policy->features = header[FEATURES];
    policy->nodes = header[NODES];
    policy->outputs = header[OUTPUTS];
    policy->remembered = header[REMEMBERED];
    policy->shape.hash = bank->bytes + 2;
    policy->shape.observations = header[OBSERVATIONS];
    policy->shape.discrete = policy->stage & EE_CHOICE;

    const uint32_t first_number = HEADER_BYTES / 4u + ((uint32_t)header[INDICES] + 1u) / 2u;
    if (first_number > length / 4u || !policy->shape.observations || !policy->outputs ||
        policy->outputs > policy->nodes) {
        return EE_BAD_POLICY;
    }
    const ee_index *indices = bank->indices + HEADER_BYTES / 2u;
    reader from = {indices, indices + header[INDICES], bank->numbers + first_number,
                   bank->numbers + length / 4u, 0};

    policy->shape.actions = policy->shape.discrete ? 1 : policy->outputs;
    if (policy->stage & EE_SEVERAL) {
        require(&from, policy->stage == (EE_CHOICE | EE_SEVERAL));
        policy->shape.actions = next_index(&from);
    }
    policy->state = policy->remembered;
    policy->command_numbers = 5;
    if (policy->has_path) {
        policy->derived = header[DERIVED];
        policy->state += 1u + (uint32_t)policy->shape.actions;
        policy->command_numbers++; /* the rate limit */
    }
    if (bank->bytes[1] & EE_LIMITED) {
        read_limits(&from, policy);
    }
    policy->derived_indices = from.index;
    policy->derived_numbers = from.number;
    read_path(&from, policy);
    policy->feature_indices = from.index;
    policy->feature_numbers = from.number;
    read_features(&from, policy);
    policy->remembered_nodes = from.index;
    indices_below(&from, policy->remembered, policy->nodes);
    policy->action_indices = from.index;
    policy->action_numbers = from.number;
    (policy->shape.discrete ? read_choices : read_commands)(&from, policy);
    policy->layout = from.index;
    policy->weights = from.number;
    read_network(&from, policy);
    require(&from, from.index == from.indices_end && from.number == from.numbers_end);
    refuse_unless(&from, policy->shape.actions <= EE_UPLOADED_ACTIONS, EE_TOO_BIG);
    refuse_unless(&from, from.fault || allocate(bank, length / 4u, policy), EE_TOO_BIG);
    return from.fault;
}

uint8_t ee_loader_take(ee_loader *loader, const uint8_t *piece, size_t length, bool first,
                       bool last)
{
    ee_bank *bank = &loader->banks[loader->spare];
    size_t received = first ? 0 : loader->received;
    static const ee_loaded none;
    ee_loaded policy = none;

    loader->received = 0; /* after a refusal, an upload starts again */
    if (length > EE_UPLOAD_BYTES - received) {
        return EE_TOO_BIG;
    }
    if (!first && !received) {
        return EE_BAD_POLICY;
    }
    while (length--) {
        bank->bytes[received++] = *piece++;
    }
    if (!last) {
        loader->received = received;
        return 0;
    }
    const uint8_t reason = validate(bank, received, &policy);
    if (!reason) {
        loader->loaded = policy;
        loader->spare ^= 1;
    }
    return reason;
}
