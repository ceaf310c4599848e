"""Answers of the vendors' tools. The figures are made up, and each form is from the source named."""

# NVIDIA's manual of nvidia-smi. The last GPU is divided by MIG.
NVIDIA = """index, uuid, utilization.gpu [%], memory.used [MiB], memory.total [MiB]
0, GPU-5fd4d4a1-0000-0000-0000-000000000000, 97 %, 61440 MiB, 81559 MiB
1, GPU-5fd4d4a1-0000-0000-0000-000000000001, 0 %, 4 MiB, 81559 MiB
2, GPU-5fd4d4a1-0000-0000-0000-000000000002, [N/A], [Insufficient Permissions], 81559 MiB
"""

_MEMORY = "total_vram,used_vram,free_vram,total_visible_vram,used_visible_vram,free_visible_vram"
# github.com/ROCm/amdsmi at rocm-6.0.0: `metric` in amdsmi_cli/amdsmi_commands.py.
AMD_SMI_6_0 = f"""gpu,gfx_usage,mem_usage,mm_ip_usage,{_MEMORY}\r
0,61,12,N/A,65520,2048,63472,65520,2048,63472\r
1,0,0,N/A,65520,10,65510,65520,10,65510\r
"""
# The same at rocm-6.1.2 and rocm-6.2.2. amdsmi_logger.py writes it with Python's csv.
AMD_SMI_6_1 = f"""gpu,gfx_activity,umc_activity,mm_activity,vcn_activity,jpeg_activity,{_MEMORY}\r
0,62,12,N/A,"[0, 0, 'N/A', 'N/A']","['N/A', 'N/A']",65520,2048,63472,65520,2048,63472\r
1,0,0,N/A,"[0, 0, 'N/A', 'N/A']","['N/A', 'N/A']",65520,10,65510,65520,10,65510\r
"""
# Later ones add columns for each partition: `flatten_dict` in github.com/ROCm/rocm-systems,
# projects/amdsmi/amdsmi_cli/amdsmi_logger.py. It fills the cells that a GPU lacks with N/A.
AMD_SMI_7 = f"""gpu,gfx_activity,umc_activity,mm_activity,vcn_activity,jpeg_activity,gfx_busy_inst_xcp_0,jpeg_busy_xcp_0,vcn_busy_xcp_0,{_MEMORY}\r
0,70,9,N/A,"['N/A', 'N/A']","['N/A', 'N/A']","[71, 69]","[0, 0]","[0, 0]",196592,9000,187592,196592,9000,187592\r
1,N/A,N/A,N/A,N/A,N/A,N/A,N/A,N/A,196592,284,196308,196592,284,196308\r
"""
# As captured in github.com/marimo-team/marimo/issues/9237, with a warning and one more column.
ROCM_SMI = """WARNING: AMD GPU device(s) is/are in a low-power state. Check power control/runtime_status

device,GPU use (%),GFX Activity,VRAM Total Memory (B),VRAM Total Used Memory (B)
card0,73,203885505,68719476736,2147483648
card1,0,0,68719476736,10485760
"""

# github.com/intel/xpumanager at V1.2.43: core/src/api/internal_dump_raw_data.cpp.
XPU_SMI_1_2 = """Timestamp, DeviceId, GPU Utilization (%), GPU Memory Used (MiB)
06:14:46.000,    0,  N/A,  N/A
06:14:46.000,    1,  N/A,  N/A
06:14:47.000,    0, 88.25, 8160.50
06:14:47.000,    1,  N/A, 82.00
"""
# The same at v1.3.7.
XPU_SMI_1_3 = XPU_SMI_1_2.replace("GPU Utilization (%)", "Average % utilization of all GPU Engines")
# At v2.0.0: ial/cmn/cmd_dump.cpp and ial/cmn/metrics/memory.cpp, which prints the shortest form.
XPU_SMI_2 = """index, utilization.gpu (%), memory.used (MiB), memory.total (MiB)
0, 55.25, 1e+05, 131072
1, N/A, 82.5, 131072
"""
