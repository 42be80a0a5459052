"""Ask a fitted graph about independence, and use networkx for the rest."""

import jax
import matplotlib.pyplot as plt
import networkx as nx

import jaxggm as gg

# A causal model. Its undirected graph is the moral one: parents of one child are joined.
names = [1, 2, 3, 4, 5, 6]
dag = nx.DiGraph([(1, 2), (1, 3), (2, 4), (3, 4), (4, 5), (4, 6), (5, 6)])
truth = gg.gaussian.dag_precision(0.7 * nx.to_numpy_array(dag, names).T)
moral = nx.moral_graph(dag)

X = gg.simulate.sample(jax.random.key(0), truth, 5000)
fit = gg.known_graph(gg.covariance(X), nx.to_numpy_array(moral, names))
graph = gg.graphs.to_networkx(fit, names=names)

cliques = sorted(sorted(clique) for clique in nx.find_cliques(graph))
boundary = sorted(nx.node_boundary(graph, {5, 6}))
blanket = gg.graphs.markov_blanket(graph, 2)
split_by_4 = gg.graphs.separated(graph, {1, 2, 3}, {5, 6}, given=4)
# The DAG says more than its moral graph: 2 and 3 are independent given 1, until 4 is seen.
in_dag = [nx.is_d_separator(dag, 2, 3, given) for given in ({1}, {1, 4})]

print("cliques:", cliques)
print("boundary of {5, 6}:", boundary)
print("Markov blanket of 2:", blanket)
print("4 separates {1, 2, 3} from {5, 6}:", split_by_4)
print("2 and 3 are d-separated by {1}, and by {1, 4}:", in_dag)

pos = {1: (0, 2), 2: (-0.7, 1), 3: (0.7, 1), 4: (0, 0), 5: (-0.7, -1), 6: (0.7, -1)}
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 4), layout="constrained")
nx.draw_networkx(dag, pos, ax=left, node_color="#eef1f4", edgecolors="black", node_size=625)
left.set(title="Causal model", aspect="equal", xlim=(-1.2, 1.2), frame_on=False)
gg.plot.network(fit, names=names, pos=pos, ax=right).set_title("Fit to its moral graph")
figure.savefig("graph_queries.png", dpi=150)
