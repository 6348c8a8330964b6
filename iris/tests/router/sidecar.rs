use crate::support::{Mock, Router, Sample, listener, pool};

#[test]
fn a_sidecar_uses_its_own_layer_until_that_dies_and_takes_its_share_of_capacity() {
    let mut local = Sample::start();
    let far = [(); 2].map(|()| Mock::echoing("far"));
    let pool = pool("worker_capacity = 16", &[&far[0].address, &local.address, &far[1].address]);
    let router =
        Router::start(&format!("local_layer = 'l1'\nrouters = 3\n{}{pool}", listener("http", "")));
    assert_eq!([0, 1, 2].map(|n| router.worker(n)["capacity"].take()), [4, 8, 4]);
    (0..20).for_each(|n| assert_eq!(router.get(&format!("t{n}"), "/").status(), 200));
    assert_eq!(local.kill().len(), 20);
    assert_eq!(router.tenant_of("a"), "fara");
}
