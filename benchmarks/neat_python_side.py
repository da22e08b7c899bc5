"""neat-python's side of neat_speed.py: cart-pole in Gymnasium, with its XOR example's settings."""

import json
import sys
import tempfile
import time

import gymnasium
import neat

SETTINGS = """
[NEAT]
fitness_criterion = max
fitness_threshold = 1e9
no_fitness_termination = True
pop_size = 150
reset_on_extinction = False
[DefaultGenome]
num_inputs = 4
num_outputs = 2
num_hidden = 0
feed_forward = True
initial_connection = full_direct
activation_default = sigmoid
activation_options = sigmoid
activation_mutate_rate = 0
aggregation_default = sum
aggregation_options = sum
aggregation_mutate_rate = 0
compatibility_disjoint_coefficient = 1
compatibility_weight_coefficient = 0.5
conn_add_prob = 0.5
conn_delete_prob = 0.5
node_add_prob = 0.2
node_delete_prob = 0.2
enabled_default = True
enabled_mutate_rate = 0.01
enabled_rate_to_true_add = 0
enabled_rate_to_false_add = 0
single_structural_mutation = false
structural_mutation_surer = default
{numbers}
[DefaultSpeciesSet]
compatibility_threshold = 3
[DefaultStagnation]
species_fitness_func = max
max_stagnation = 20
species_elitism = 2
[DefaultReproduction]
elitism = 2
survival_threshold = 0.2
min_species_size = 2
"""
NUMBER = """
{0}_init_type = gaussian
{0}_init_mean = {1}
{0}_init_stdev = {2}
{0}_mutate_power = {3}
{0}_mutate_rate = {4}
{0}_replace_rate = {5}
{0}_min_value = -30
{0}_max_value = 30
"""
NUMBERS = (
    ("bias", 0, 1, 0.5, 0.7, 0.1),
    ("weight", 0, 1, 0.5, 0.8, 0.1),
    ("response", 1, 0, 0, 0, 0),
)


def main(generations):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(SETTINGS.format(numbers="".join(NUMBER.format(*each) for each in NUMBERS)))
        file.flush()
        parts = neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        config = neat.Config(neat.DefaultGenome, *parts, file.name)
    environment, steps, links = gymnasium.make("CartPole-v1"), [], []
    environment.reset(seed=0)

    def play(genomes, config):
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            observation, genome.fitness, over = environment.reset()[0], 0, False
            while not over:
                left, right = network.activate(observation.tolist())
                observation, _, fell, cut, _ = environment.step(int(right > left))
                genome.fitness, over = genome.fitness + 1, fell or cut
            steps.append(genome.fitness)
            links.append(genome.size()[1])

    began = time.process_time()
    neat.Population(config, seed=0).run(play, generations)
    rate = sum(steps) / (time.process_time() - began)
    print(json.dumps({"steps_per_second": rate, "links": sum(links) / len(links)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
