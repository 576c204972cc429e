//! Runs rmsnorm.fuse on two rows, and prints them.
use std::ffi::{c_char, c_int, c_uint, c_void, CStr};
use std::ptr::null_mut;

type Handle = *mut c_void;
type DevicePointer = u64;

/// `rmsnorm_args`. The header and the manifest give the fields' order.
#[repr(C)]
struct Args {
    x: DevicePointer,
    weight: DevicePointer,
    y: DevicePointer,
    m: i64,
}

extern "C" {
    fn rmsnorm_load(module: *mut Handle) -> c_int;
    fn rmsnorm_workspace_size(module: Handle, args: &Args) -> usize;
    fn rmsnorm_launch(module: Handle, args: &Args, space: DevicePointer, stream: Handle) -> c_int;
    fn rmsnorm_unload(module: Handle);
    fn rmsnorm_error_string(status: c_int) -> *const c_char;

    fn cuInit(flags: c_uint) -> c_int;
    fn cuDeviceGet(device: *mut c_int, ordinal: c_int) -> c_int;
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) -> c_int;
    fn cuCtxSetCurrent(context: Handle) -> c_int;
    fn cuMemAlloc_v2(address: *mut DevicePointer, bytes: usize) -> c_int;
    fn cuMemcpyHtoD_v2(to: DevicePointer, from: *const f32, bytes: usize) -> c_int;
    fn cuMemcpyDtoH_v2(to: *mut f32, from: DevicePointer, bytes: usize) -> c_int;
}

#[track_caller]
fn check_driver(result: c_int) {
    assert_eq!(result, 0, "a call to the CUDA driver failed");
}

#[track_caller]
unsafe fn check_stub(status: c_int) {
    let message = CStr::from_ptr(rmsnorm_error_string(status));
    assert_eq!(status, 0, "{message:?}");
}

unsafe fn allocate(bytes: usize) -> DevicePointer {
    let mut address = 0;
    if bytes > 0 {
        check_driver(cuMemAlloc_v2(&mut address, bytes));
    }
    address
}

unsafe fn upload(values: &[f32]) -> DevicePointer {
    let bytes = size_of_val(values);
    let address = allocate(bytes);
    check_driver(cuMemcpyHtoD_v2(address, values.as_ptr(), bytes));
    address
}

fn main() {
    let mut y = [0f32; 8];
    unsafe {
        let (mut device, mut context, mut module) = (0, null_mut(), null_mut());
        check_driver(cuInit(0));
        check_driver(cuDeviceGet(&mut device, 0));
        check_driver(cuDevicePrimaryCtxRetain(&mut context, device));
        check_driver(cuCtxSetCurrent(context));

        check_stub(rmsnorm_load(&mut module));
        let args = Args {
            x: upload(&[3., 3., 3., 3., 0., 0., 0., 8.]),
            weight: upload(&[1., 2., 3., 4.]),
            y: allocate(size_of_val(&y)),
            m: 2,
        };
        let workspace = allocate(rmsnorm_workspace_size(module, &args));
        check_stub(rmsnorm_launch(module, &args, workspace, null_mut()));
        check_driver(cuMemcpyDtoH_v2(y.as_mut_ptr(), args.y, size_of_val(&y)));
        rmsnorm_unload(module);
    }
    for row in y.chunks(4) {
        println!("{row:.2?}");
    }
}
