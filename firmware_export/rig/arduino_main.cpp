/* A rig on any Arduino whose Serial has availableForWrite. */
#include <Arduino.h>

extern "C" {
#include "ee_port.h"
#include "ee_rig.h"
}

static ee_rig rig;

uint32_t ee_port_microseconds(void)
{
    return static_cast<uint32_t>(micros());
}

void setup()
{
    rig_setup();
    Serial.begin(EE_BAUD);
    ee_rig_open(&rig);
}

void loop()
{
    /* In pieces: on some USB boards every write is a packet, and a step must not be kept long. */
    uint8_t piece[32];
    const int most = sizeof piece, room = Serial.availableForWrite();
    int count = 0;

    for (int byte; count < room && count < most && (byte = ee_agent_transmit(&rig.agent)) >= 0;) {
        piece[count++] = static_cast<uint8_t>(byte);
    }
    if (count) {
        Serial.write(piece, count);
    }
    for (count = 0; count < most && Serial.available() > 0; count++) {
        ee_rig_receive(&rig, static_cast<uint8_t>(Serial.read()));
    }
    ee_rig_poll(&rig);
}
