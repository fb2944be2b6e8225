//! Central's schema, and the connection to it.

use futures::future::join_all;
use localdb_node::deployment::{CENTRAL_SCHEMA, Central, CentralUrl};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio_postgres::AsyncMessage;

use crate::harness::{CLUSTER, Machine, Postgres};

#[tokio::test]
async fn generations_rise_from_the_clock_and_past_any_that_exists() {
    let central = Postgres::new().await;
    let before = jiff::Timestamp::now().as_microsecond();
    assert!(central.publish(b"first").await >= before);

    let ahead = before * 2;
    central.execute(&format!("INSERT INTO deployment VALUES ('site-a', {ahead}, 'ahead', '', '')")).await;
    central.execute(CENTRAL_SCHEMA).await;
    let mut generations = join_all([b"a", b"b", b"c"].map(|bytes| central.publish(bytes))).await;
    generations.sort();
    assert_eq!(generations, [ahead + 1, ahead + 2, ahead + 3]);
}

#[tokio::test]
async fn publishing_notifies_listeners_with_the_cluster() {
    let central = Postgres::new().await;
    let (client, mut connection) =
        tokio_postgres::connect(&central.url(), tokio_postgres::NoTls).await.unwrap();
    let heard = tokio::spawn(std::future::poll_fn(move |context| connection.poll_message(context)));
    client.batch_execute("LISTEN localdb_deployment").await.unwrap();

    central.publish(b"configuration").await;

    let heard = tokio::time::timeout(crate::harness::PATIENCE, heard).await.unwrap().unwrap();
    assert!(matches!(heard, Some(Ok(AsyncMessage::Notification(notice))) if notice.payload() == CLUSTER));
}

#[tokio::test]
async fn sslmode_means_what_it_means_to_psql() {
    let mut central = Postgres::new().await;
    let (machine, address) = (Machine::new("a"), central.address);
    // Whether the connection is encrypted, or `None` if there is none.
    let connect = async |central: &Postgres, host: &str, options: &str| {
        let name = rand::random::<u64>().to_string();
        let (ip, port) = (address.ip(), address.port());
        let url = format!(
            "postgres://central@{host}:{port}/postgres?hostaddr={ip}&application_name={name}&{options}"
        );
        let url = CentralUrl::parse(&url, |file| machine.path(file)).unwrap();
        let _connection = Central::connect(&url, CLUSTER).await.ok()?;
        let select =
            "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = $1";
        Some(central.client().await.query_one(select, &[&name]).await.unwrap().get::<_, bool>(0))
    };
    assert_eq!(connect(&central, "sql", "").await, Some(false));
    assert_eq!(connect(&central, "sql", "sslmode=require").await, None);
    for (mode, connects) in
        [("sslmode=prefer", true), ("sslmode='require'", false), ("sslmode = require", false)]
    {
        let pairs =
            format!("host={} port={} user=central dbname=postgres {mode}", address.ip(), address.port());
        let url = CentralUrl::parse(&pairs, |file| machine.path(file)).unwrap();
        assert_eq!(Central::connect(&url, CLUSTER).await.is_ok(), connects, "{mode}");
    }

    let [ours, _] = ["our ca.pem", "their-ca.pem"].map(|file| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        machine.write(file, authority.pem());
        authority
    });
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["sql".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    central.restart_with_tls(&certificate.pem(), &key.serialize_pem()).await;

    for (host, options, expected) in [
        ("sql", "sslmode=disable", Some(false)),
        ("sql", "", Some(true)),
        ("sql", "sslmode=require", Some(true)),
        ("sql", "sslmode=require&sslrootcert=their-ca.pem", None),
        ("other", "sslmode=verify-ca&sslrootcert=our%20ca.pem", Some(true)),
        ("sql", "sslmode=verify-ca&sslrootcert=their-ca.pem", None),
        ("sql", "sslmode=verify-full&sslrootcert=our%20ca.pem", Some(true)),
        ("other", "sslmode=verify-full&sslrootcert=our%20ca.pem", None),
        ("sql", "sslmode=verify-full", None),
    ] {
        assert_eq!(connect(&central, host, options).await, expected, "{host} with {options}");
    }
}
