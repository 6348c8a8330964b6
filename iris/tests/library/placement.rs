use iris::{Sharder, Topology, Worker};
use serde_json::Value;

use crate::fleet;

fn ids(workers: &[Worker]) -> Value {
    workers.iter().map(Worker::id).collect()
}

#[test]
fn rankings_are_those_of_the_placement_vectors() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/core/tests/placement-vectors.json");
    let vectors: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let text = |key: &str| vector[key].as_str().unwrap();
        let ranking = vector["ranking"].as_array().unwrap();
        let topology = Topology::builder(text("seed"))
            .layer(text("layer"), ranking.iter().rev().map(|id| id.as_str().unwrap()))
            .layer("another", ["x", "y"])
            .shard_size(ranking.len());
        let sharder = Sharder::new(topology.build().unwrap());
        let shard = sharder.shard(&text("tenant").to_uppercase(), text("layer"));
        assert_eq!(ids(&shard), vector["ranking"]);
    }
}

#[cfg(feature = "server")]
#[test]
fn both_strategies_place_tenants_where_the_command_does() {
    use iris::Strategy;

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("iris.toml");
    for (name, strategy) in [("shuffle", Strategy::Shuffle), ("partition", Strategy::Partition)] {
        let config = format!(
            "seed = 's'\nlisteners = [{{ address = '127.0.0.1:0' }}]\n[pools.web]\nshard_size = 3\n\
             strategy = '{name}'\nlayers = {{ b = ['127.0.0.1:1-11'], a = ['127.0.0.2:1-7'] }}"
        );
        std::fs::write(&file, config).unwrap();
        let topology = Topology::builder("s")
            .layer("b", (1..=11).map(|port| format!("127.0.0.1:{port}")))
            .layer("a", (1..=7).map(|port| format!("127.0.0.2:{port}")));
        let sharder = Sharder::new(topology.strategy(strategy).shard_size(3).build().unwrap());
        for tenant in ["acme", "Globex", "shop.example.com"] {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_iris"));
            command
                .args(["shard", tenant, "--json", "--config"])
                .arg(&file)
                .env_remove("IRIS_SEED");
            let printed: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
            for layer in ["a", "b"] {
                assert_eq!(ids(&sharder.shard(tenant, layer)), printed["layers"][layer]);
            }
        }
    }
}

#[test]
fn a_footprint_is_the_shards_of_all_layers() {
    let sharder = Sharder::new(fleet(2, 8).build().unwrap());
    let mut shards = [sharder.shard("acme", "l0"), sharder.shard("acme", "l1")].concat();
    let mut footprint = sharder.footprint("acme");
    shards.sort();
    footprint.sort();
    assert_eq!((footprint.len(), &footprint), (4, &shards));
    assert_eq!(sharder.shard("acme", "no such layer"), []);
}

#[test]
fn a_bad_topology_says_what_to_change() {
    for (builder, complaint) in [
        (Topology::builder(""), "the seed is empty"),
        (fleet(1, 2).shard_size(0), "shard_size is zero"),
        (fleet(1, 2).worker_capacity(0), "worker_capacity is zero"),
        (fleet(1, 2).layer("l0", ["w1"]), "l0/w1 is listed twice"),
        (fleet(1, 2).layer("", ["w"]), "\"\" cannot be"),
        (fleet(1, 2).layer("l", ["a\0b"]), "\"a\\0b\" cannot be"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(complaint) && error.contains("help: "), "{error}");
    }
}

#[test]
fn the_seed_is_never_shown() {
    let builder = Topology::builder("hush").layer("a", ["w"]);
    let shown = format!("{builder:?} {:?}", Sharder::new(builder.clone().build().unwrap()));
    assert!(!shown.contains("hush"), "{shown}");
}
