/* A rig on an STM32F401 or F411. DMA moves the UART's bytes both ways, so a step loses none and
 * waits for none. Names are those of ST's stm32f401xe.h. */
#include "ee_port.h"
#include "ee_rig.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_AHB1ENR REGISTER(0x40023830u)
#define IWDG_KR REGISTER(0x40003000u)
#define USART2_DR_ADDRESS 0x40004404u
#define USART2_CR3 REGISTER(0x40004414u)
#define DMA1_HIFCR REGISTER(0x4002600Cu)
#define DMA1_CR(stream) REGISTER(0x40026010u + 0x18u * (stream))
#define DMA1_NDTR(stream) REGISTER(0x40026014u + 0x18u * (stream))
#define DMA1_PAR(stream) REGISTER(0x40026018u + 0x18u * (stream))
#define DMA1_M0AR(stream) REGISTER(0x4002601Cu + 0x18u * (stream))

#define DMA1EN (1u << 21)
#define CR3_DMAR (1u << 6)
#define CR3_DMAT (1u << 7)
#define CR_EN (1u << 0)
#define CR_TO_PERIPHERAL (1u << 6)
#define CR_CIRC (1u << 8)
#define CR_MINC (1u << 10)
#define CR_USART2 (4u << 25) /* its channel */
#define RX_STREAM 5u
#define TX_STREAM 6u
#define TX_FLAGS (0x3Du << 16)
#define WATCHDOG_START 0xCCCCu /* it then resets the chip after about half a second unfed */
#define WATCHDOG_FEED 0xAAAAu

static ee_rig rig;
static volatile uint8_t incoming[2 * EE_FRAMED(EE_BUFFER_BYTES)], outgoing[128];

static void start_dma(void)
{
    RCC_AHB1ENR |= DMA1EN;
    (void)RCC_AHB1ENR; /* a clock takes two bus cycles to reach its peripheral */
    DMA1_PAR(TX_STREAM) = USART2_DR_ADDRESS;
    DMA1_PAR(RX_STREAM) = USART2_DR_ADDRESS;
    DMA1_M0AR(TX_STREAM) = (uint32_t)outgoing;
    DMA1_M0AR(RX_STREAM) = (uint32_t)incoming;
    DMA1_NDTR(RX_STREAM) = sizeof incoming;
    DMA1_CR(RX_STREAM) = CR_USART2 | CR_MINC | CR_CIRC | CR_EN;
    USART2_CR3 = CR3_DMAR | CR3_DMAT;
}

static void receive(void)
{
    static size_t taken;
    const size_t written = (sizeof incoming - DMA1_NDTR(RX_STREAM)) % sizeof incoming;

    for (; taken != written; taken = (taken + 1) % sizeof incoming) {
        ee_rig_receive(&rig, incoming[taken]);
    }
}

static void transmit(void)
{
    size_t count = 0;

    if (!(rig.agent.response.frame || rig.agent.notice.frame) || DMA1_CR(TX_STREAM) & CR_EN) {
        return;
    }
    for (int byte; count < sizeof outgoing && (byte = ee_agent_transmit(&rig.agent)) >= 0;) {
        outgoing[count++] = (uint8_t)byte;
    }
    DMA1_HIFCR = TX_FLAGS; /* a stream does not start while a flag of its last transfer is set */
    DMA1_NDTR(TX_STREAM) = count;
    DMA1_CR(TX_STREAM) = CR_USART2 | CR_MINC | CR_TO_PERIPHERAL | CR_EN;
}

int main(void)
{
    ee_port_open();
    start_dma();
    rig_setup();
    IWDG_KR = WATCHDOG_START; /* so that a hang or a fault cannot leave the actuator on */
    ee_rig_open(&rig);
    for (;;) {
        ee_rig_poll(&rig);
        receive();
        transmit();
        IWDG_KR = WATCHDOG_FEED;
    }
}
