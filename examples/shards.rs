//! Looking up shards, with no router: a worker finds out which tenants it must load.
//!
//!     cargo run --example shards

use iris::{Sharder, Topology, Worker};

fn topology(workers_per_host: u16) -> Result<Topology, iris::Error> {
    let ports = 8001..8001 + workers_per_host;
    // The seed, layers and ids of the routers' config. Read a real seed from a secret.
    Topology::builder("an example seed")
        .layer("host-a", ports.clone().map(|port| format!("10.0.0.1:{port}")))
        .layer("host-b", ports.map(|port| format!("10.0.0.2:{port}")))
        .shard_size(2)
        .build()
}

fn main() -> Result<(), iris::Error> {
    let sharder = Sharder::new(topology(8)?);
    for worker in sharder.footprint("acme") {
        println!("acme is served by {worker}");
    }

    let tenants: Vec<_> = (0..1000).map(|n| format!("tenant-{n}")).collect();
    let me = Worker::new("host-a", "10.0.0.1:8003");
    let mine = tenants.iter().filter(|name| sharder.shard(name, me.layer()).contains(&me)).count();
    println!("{me} loads {mine} of {} tenants", tenants.len());
    assert!((200..300).contains(&mine), "two workers of eight make about a quarter");

    let larger = Sharder::new(topology(9)?);
    for name in &tenants {
        let before = sharder.shard(name, "host-a");
        let after = larger.shard(name, "host-a");
        assert!(before.iter().filter(|worker| !after.contains(worker)).count() <= 1);
    }
    println!("a ninth worker changes at most one member of any shard");
    Ok(())
}
