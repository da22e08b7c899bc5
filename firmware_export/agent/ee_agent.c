#include "ee_agent.h"

#include "ee_port.h"

enum { HELLO = 0x01, STEP = 0x02, PART = 0x03, REPLY = 0x80, REFUSAL = 0xFF };
enum { ACCEPTED, NOT_GREETED, OUT_OF_SEQUENCE, UNKNOWN_KIND, BAD_PAYLOAD };
enum { EXACT = 0x01, DISCRETE = 0x02 };
enum { SLOT_MASK = 0x7F, FIRST_STEP = 0x80 };

typedef union {
    float number;
    uint32_t bits;
} float_bits;

static uint16_t sequence_of(const uint8_t *frame)
{
    return (uint16_t)ee_get(frame + 1, 2);
}

/* Write the header of a reply to the current request, and return where its payload goes. */
static uint8_t *begin_reply(const ee_agent *agent, uint8_t *frame, uint8_t kind)
{
    return ee_put(ee_put(frame, 1, kind), 2, sequence_of(agent->request));
}

static uint8_t *put_bytes(uint8_t *to, size_t count, const uint8_t *bytes)
{
    while (count--) {
        *to++ = *bytes++;
    }
    return to;
}

static void greet(ee_agent *agent)
{
    static const uint8_t hash[8] = POLICY_HASH;
    static const uint8_t board[16] = EE_BOARD;
    uint8_t *out = begin_reply(agent, agent->reply, HELLO | REPLY);

    out = ee_put(out, 1, EE_PROTOCOL_VERSION);
    out = ee_put(out, 1, EXACT | (POLICY_DISCRETE ? DISCRETE : 0));
    out = put_bytes(out, sizeof hash, hash);
    out = ee_put(out, 2, POLICY_OBSERVATIONS);
    out = ee_put(out, 2, POLICY_ACTIONS);
    out = ee_put(out, 2, EE_BUFFER_BYTES);
    out = ee_put(out, 1, EE_SLOTS);
    out = ee_put(out, 4, 0); /* upload capacity: the policy is in flash */
    out = put_bytes(out, sizeof board, board);
    out = ee_put(out, 2, 0); /* an exact agent need not show its state */
    agent->reply_length = (size_t)(out - agent->reply);
    agent->greeted = true;
#if EE_IN_PARTS
    agent->held = 0;
#endif
}

static uint32_t action_bits(policy_action action)
{
#if POLICY_DISCRETE
    return (uint32_t)(int32_t)action;
#else
    float_bits value;
    value.number = action;
    return value.bits;
#endif
}

/* One step of one episode. Returns where the next answer goes. */
static uint8_t *answer(ee_agent *agent, const uint8_t *question, uint8_t *out)
{
    policy_state *state = &agent->slots[question[0] & SLOT_MASK];
    float observation[POLICY_OBSERVATIONS];
    policy_action action[POLICY_ACTIONS];

    for (size_t index = 0; index < POLICY_OBSERVATIONS; index++) {
        float_bits value;
        value.bits = ee_get(question + 1 + 4 * index, 4);
        observation[index] = value.number;
    }
    if (question[0] & FIRST_STEP) {
        policy_reset(state);
    }
    out = ee_put(out, 1, policy_step(state, observation, action) != 0);
    for (size_t index = 0; index < POLICY_ACTIONS; index++) {
        out = ee_put(out, 4, action_bits(action[index]));
    }
    return out;
}

static uint8_t step(ee_agent *agent, const uint8_t *questions, size_t length)
{
    size_t count = 0;
    uint8_t *out;

    /* The whole request is checked first, so that a refusal changes nothing. */
    for (size_t at = 0; at < length; at += EE_QUESTION_BYTES) {
        if (length - at < EE_QUESTION_BYTES || (questions[at] & SLOT_MASK) >= EE_SLOTS ||
            ++count > EE_ANSWERS_BYTES / EE_ANSWER_BYTES) {
            return BAD_PAYLOAD;
        }
    }
    out = begin_reply(agent, agent->reply, STEP | REPLY);
    for (size_t at = 0; at < length; at += EE_QUESTION_BYTES) {
        out = answer(agent, questions + at, out);
    }
    agent->reply_length = (size_t)(out - agent->reply);
    return ACCEPTED;
}

#if EE_IN_PARTS
/* PART requests bring the start of one question, and a STEP brings the rest. */
static uint8_t gather(ee_agent *agent, uint8_t kind, const uint8_t *payload, size_t length)
{
    size_t missing = EE_QUESTION_BYTES - agent->held;
    uint8_t reason = ACCEPTED;

    if (kind == STEP ? length != missing : length >= missing) {
        return BAD_PAYLOAD;
    }
    put_bytes(agent->question + agent->held, length, payload);
    if (kind == PART) {
        agent->held += length;
        begin_reply(agent, agent->reply, PART | REPLY);
        agent->reply_length = EE_HEADER_BYTES;
    } else if ((reason = step(agent, agent->question, EE_QUESTION_BYTES)) == ACCEPTED) {
        agent->held = 0;
    }
    return reason;
}
#endif

/* Leave the reply to the current request in agent->reply, or return why there is none. */
static uint8_t serve(ee_agent *agent, size_t length)
{
    const uint8_t *payload = agent->request + EE_HEADER_BYTES;
    uint8_t kind = agent->request[0];
    uint16_t advance = (uint16_t)(sequence_of(agent->request) - sequence_of(agent->reply));

    if (kind == HELLO) {
        greet(agent);
        return ACCEPTED;
    }
    if (!agent->greeted) {
        return NOT_GREETED;
    }
    if (advance == 0) {
        return ACCEPTED; /* a retry gets the last reply, and steps no state twice */
    }
    if (advance != 1) {
        return OUT_OF_SEQUENCE;
    }
#if EE_IN_PARTS
    if (kind == STEP || kind == PART) {
        return gather(agent, kind, payload, length);
    }
#endif
    return kind == STEP ? step(agent, payload, length) : (uint8_t)UNKNOWN_KIND;
}

void ee_agent_receive(ee_agent *agent, uint8_t byte)
{
    size_t length = ee_frame_receive(&agent->decoder, byte, agent->request, sizeof agent->request);
    uint8_t reason;

    /* A line that echoes hands the agent its own replies; answering them would never end. */
    if (length < EE_HEADER_BYTES || (agent->request[0] & REPLY)) {
        return;
    }
    reason = serve(agent, length - EE_HEADER_BYTES);
    if (reason == ACCEPTED) {
        ee_frame_send(agent->reply, agent->reply_length);
    } else {
        uint8_t refusal[EE_FRAMED(1)];
        *begin_reply(agent, refusal, REFUSAL) = reason;
        ee_frame_send(refusal, EE_HEADER_BYTES + 1);
    }
}
