//! `explain` on GPU core dumps.

pub mod build;

use serde_json::{Value, json};

use crate::saved::Scratch;
use crate::support::{BINARY, list, only_error};
use build::{Gpu, ILLEGAL_ADDRESS, Launch, pc};

const KERNELS: [&str; 2] = ["_Z4spinl", "_Z7scatterPi"];

fn faulting(fault: (u32, Option<u64>)) -> Gpu {
    let guilty = Launch { blocks: 4, threads: 32, fault: Some(fault), ..Launch::at(1, 2) };
    Gpu::running(&KERNELS, &[Launch::at(0, 1), guilty])
}

#[track_caller]
fn explain(gpu: &Gpu, status: i32) -> Value {
    Scratch::new().write("core", gpu.dump()).run("explain core --json").expect(status).json()
}

#[test]
fn a_fault_is_at_the_faulting_instruction_and_not_where_the_threads_stopped() {
    for extra in [0, 40] {
        let report = explain(&Gpu { extra, ..faulting((ILLEGAL_ADDRESS, Some(pc(1, 1)))) }, 1);
        let finding = only_error(&report);
        assert_eq!(finding["message"], "kernel scatter faulted with an illegal address");
        let root = &finding["root"];
        assert_eq!((&root["name"], &root["exact"]), (&json!("scatter(int*)"), &json!(true)));
        assert_eq!(
            (&root["source"]["file"], &root["source"]["line"]),
            (&json!("/src/kernels.cu"), &json!(21))
        );
        assert_eq!((&root["grid"], &root["block"]), (&json!([4, 1, 1]), &json!([32, 1, 1])));
        assert!(finding["detail"].as_str().unwrap().contains("1 block: (3,0,0)"), "{finding:#}");
    }
}

#[test]
fn a_kernel_that_has_left_the_gpu_is_blamed_and_not_the_one_that_runs() {
    let innocent = Launch { fault: Some((ILLEGAL_ADDRESS, None)), ..Launch::at(0, 1) };
    let sm_fault = Some((ILLEGAL_ADDRESS, Some(pc(1, 2))));
    let report = explain(&Gpu { sm_fault, ..Gpu::running(&KERNELS, &[innocent]) }, 1);
    let finding = only_error(&report);
    assert_eq!(
        (&finding["root"]["name"], &finding["root"]["exact"]),
        (&json!("scatter(int*)"), &json!(true))
    );
    assert!(finding["detail"].as_str().unwrap().contains("util.cuh:3, called from kernels.cu:22"));
}

#[test]
fn an_exception_that_is_tied_to_no_instruction_is_never_exact() {
    let left = Gpu {
        sm_fault: Some((ILLEGAL_ADDRESS, None)),
        ..Gpu::running(&KERNELS, &[Launch::at(0, 1)])
    };
    for gpu in [faulting((10, None)), left] {
        let report = explain(&gpu, 1);
        let root = &only_error(&report)["root"];
        assert_eq!((&root["name"], &root["exact"]), (&Value::Null, &json!(false)));
        assert_eq!(list(&root["candidates"]).len(), gpu.launches.len());
    }
}

#[test]
fn a_failed_assertion_is_at_the_call_that_reports_it() {
    let launch = Launch {
        pc: 0x100,
        return_address: Some(pc(1, 2)),
        fault: Some((12, None)),
        ..Launch::at(1, 0)
    };
    let report = explain(&Gpu::running(&KERNELS, &[launch]), 1);
    assert_eq!(only_error(&report)["message"], "kernel scatter faulted with a failed assertion");
    assert_eq!(only_error(&report)["root"]["source"]["line"], 21);
}

#[test]
fn with_no_fault_it_says_what_was_running_and_where() {
    let gpu = Gpu::running(&KERNELS, &[Launch { blocks: 8, ..Launch::at(0, 2) }]);
    let finding = &explain(&gpu, 0)["findings"][0];
    assert_eq!(finding["message"], "kernel spin was running when the dump was taken");
    assert_eq!(
        (&finding["root"]["source"]["line"], &finding["evidence"]["blocks"]),
        (&json!(12), &json!(8))
    );

    let finding = &explain(&Gpu { lacks_lines: true, ..gpu }, 0)["findings"][0];
    assert!(finding["detail"].as_str().unwrap().contains("8 threads at spin+0x20"), "{finding:#}");
    assert!(finding["remedy"].as_str().unwrap().contains("-lineinfo"));
    assert_eq!(explain(&Gpu::running(&KERNELS, &[]), 3)["verdict"], "error");
}

#[test]
fn the_same_fault_in_several_dumps_is_one_finding() {
    let (scratch, dump) = (Scratch::new(), faulting((ILLEGAL_ADDRESS, Some(pc(1, 1)))).dump());
    let outcome =
        scratch.write("a", &dump).write("b", &dump).run("explain a b -o saved.json").expect(1);
    assert_eq!(outcome.stdout.matches("faulted with").count(), 1, "{}", outcome.stdout);
    assert!(outcome.stdout.contains("in the kernel at kernels.cu:21"), "{}", outcome.stdout);
    assert_eq!(scratch.run("report saved.json").expect(1).stdout, outcome.stdout);
}

#[test]
fn a_cut_foreign_or_newer_file_is_refused_with_the_cause() {
    let gpu = faulting((ILLEGAL_ADDRESS, None));
    let whole = gpu.dump();
    let changed = |offset: usize, byte: u8| {
        let mut bytes = whole.clone();
        bytes[offset] = byte;
        bytes
    };
    let first_row_size = u64::from_le_bytes(whole[40..48].try_into().unwrap()) as usize + 64 + 56;
    for (bytes, cause) in [
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (whole[..20].to_vec(), "cut short"),
        (changed(8, 99), "version 99, is newer"),
        (changed(18, 62), "a core dump of the host"),
        (changed(first_row_size, 0), "rows of the wrong size"),
        (gpu.cubin(), "a cubin"),
    ] {
        let outcome = Scratch::new().write("core", bytes).run("explain core").expect(2);
        assert!(outcome.stderr.contains(cause) && outcome.stdout.is_empty(), "{outcome:?}");
    }
    assert!(
        Scratch::new().run(&format!("explain {BINARY}")).expect(2).stderr.contains("a program")
    );
    assert!(
        Scratch::new()
            .write("notes", "text")
            .run("explain notes")
            .expect(2)
            .stderr
            .contains("notes")
    );
}
