//! Interface choice on made-up hosts.

use super::*;

/// Each interface is `name address/prefix`, then perhaps its speed, or `default` for the default route.
fn host(interfaces: &[&str]) -> Host {
    let parse = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        Interface {
            name: words[0].to_owned(),
            address: words[1].parse().unwrap(),
            speed_mbps: words.get(2).and_then(|speed| speed.parse().ok()),
            default_route: words.contains(&"default"),
        }
    };
    Host { name: "node".to_owned(), interfaces: ["lo 127.0.0.1/8"].iter().chain(interfaces).map(parse).collect() }
}

fn addresses(hosts: &[Host], wanted: Option<&str>) -> Vec<String> {
    let network = choose(hosts, wanted).unwrap();
    hosts.iter().map(|host| network.address_of(host).unwrap().to_string()).collect()
}

fn untidy_pair() -> [Host; 2] {
    [
        host(&["docker0 172.17.0.1/16 100000", "eth0 10.1.0.5/24", "eth1 192.168.1.2/24 default"]),
        host(&["docker0 172.17.0.1/16 100000", "eth1 192.168.2.2/24 default", "eno1 10.1.0.6/24"]),
    ]
}

#[test]
fn the_shared_subnet_wins_over_a_bridge_with_one_address_everywhere() {
    assert_eq!(addresses(&untidy_pair(), None), ["10.1.0.5", "10.1.0.6"]);
    assert_eq!(
        choose(&untidy_pair(), None).unwrap().reason,
        "10.1.0.0/24 is the only subnet that all hosts share; \
         docker0 is ignored, because different hosts have its address 172.17.0.1"
    );
}

#[test]
fn a_name_a_subnet_or_an_address_overrides() {
    for wanted in ["eth1", " ETH1\r\n", "192.168.0.0/16", "192.168.1.2/16", "ib0, eth1", "192.168.1.9,192.168.2.9"] {
        assert_eq!(addresses(&untidy_pair(), Some(wanted)), ["192.168.1.2", "192.168.2.2"], "{wanted:?}");
    }
    assert_eq!(addresses(&untidy_pair(), Some(" ")), ["10.1.0.5", "10.1.0.6"]);
}

#[test]
fn an_override_that_a_host_lacks_lists_what_it_has() {
    let error = choose(&untidy_pair(), Some("eth0")).unwrap_err().to_string();
    assert!(error.contains("eth0 is what was asked for") && error.contains("eno1 10.1.0.6/24"), "{error}");
    assert!(choose(&untidy_pair(), Some("10.1/16")).unwrap_err().to_string().contains("not a subnet"));
}

#[test]
fn the_subnet_whose_slowest_link_is_fastest_wins() {
    let hosts = [
        host(&[
            "eth0 10.9.0.1/24 1000 default",
            "ib0 fd00::1/64 56000",
            "ib0 10.2.0.1/24 56000",
            "eth2 10.3.0.1/24 100000",
        ]),
        host(&[
            "eth0 10.9.0.2/24 1000 default",
            "ib0 fd00::2/64 56000",
            "ib0 10.2.0.2/24 56000",
            "eth2 10.3.0.2/24 100",
        ]),
    ];
    assert_eq!(addresses(&hosts, None), ["10.2.0.1", "10.2.0.2"]);
}

#[test]
fn an_address_that_hosts_repeat_inside_the_shared_subnet_is_not_used() {
    let hosts = [host(&["eth0 10.1.0.99/24", "eth0 10.1.0.5/24"]), host(&["eth0 10.1.0.99/24", "eth0 10.1.0.6/24"])];
    assert_eq!(addresses(&hosts, None), ["10.1.0.5", "10.1.0.6"]);
}

#[test]
fn containers_on_one_network_stack_use_loopback_unless_another_host_joins() {
    let [first, second] = untidy_pair();
    assert_eq!(addresses(&[host(&[]), host(&[])], None), ["127.0.0.1"; 2]);
    assert_eq!(addresses(&[first.clone(), first.clone()], None), ["127.0.0.1"; 2]);
    assert_eq!(addresses(&[first.clone(), second, first], None), ["10.1.0.5", "10.1.0.6", "10.1.0.5"]);
}

#[test]
fn hosts_with_no_subnet_in_common_use_their_default_routes() {
    let hosts = [
        host(&["docker0 172.17.0.1/16", "eth1 10.5.0.1/32 100000", "eth0 10.4.0.7/32 default"]),
        host(&["docker0 172.17.0.1/16", "eth0 10.4.1.9/32"]),
    ];
    assert_eq!(addresses(&hosts, None), ["10.4.0.7", "10.4.1.9"]);
    assert!(choose(&[hosts[0].clone(), host(&[])], None).unwrap_err().to_string().contains("SELVEDGE_INTERFACE"));
}

#[test]
fn hosts_take_the_family_that_all_of_them_route() {
    let hosts = [
        host(&["br0 10.88.1.1/24", "br1 fd77:1::1/64", "up0 fd00:1::2/64 default"]),
        host(&["up0 10.9.2.2/24 default", "up0 fd00:2::2/64 default"]),
    ];
    assert_eq!(addresses(&hosts, None), ["fd00:1::2", "fd00:2::2"]);
}

#[test]
fn default_routes_of_both_families_are_found_and_else_those_to_gateways() {
    let ipv4 = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\n\
                br0\t0001580A\t00000000\t0001\t0\t0\t0\t00FFFFFF\n\
                eth1\t0000090A\t0101090A\t0003\t0\t0\t0\t0000FFFF\n";
    let zero = "0".repeat(32);
    let ipv6 = |flags, name| format!("{zero} 00 {zero} 00 {zero} 00000400 00000001 00000000 {flags} {name}\n");
    let unreachable = ipv6("00200200", "lo");
    assert_eq!(exits(ipv4, &unreachable), [("eth1", false)]);
    let ipv4 = format!("{ipv4}eth0\t00000000\t0101A8C0\t0003\t0\t0\t0\t00000000\n");
    assert_eq!(exits(&ipv4, &(ipv6("00450003", "up0") + &unreachable)), [("eth0", false), ("up0", true)]);
}

#[test]
fn this_host_lists_its_loopback() {
    let this = Host { name: "this".to_owned(), interfaces: list().unwrap() };
    assert_eq!(addresses(&[this], Some("lo")), ["127.0.0.1"]);
}
