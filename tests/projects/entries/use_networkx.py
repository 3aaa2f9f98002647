import networkx as nx


def centrality():
    return list(nx.betweenness_centrality(nx.karate_club_graph()).values())


def distances():
    return sorted(nx.single_source_dijkstra_path_length(nx.karate_club_graph(), 0).items())


def communities():
    return sorted(map(sorted, nx.community.louvain_communities(nx.karate_club_graph(), seed=1)))
