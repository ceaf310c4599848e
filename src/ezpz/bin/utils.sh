# shellcheck shell=bash
# The shell library, at the path that job scripts source from site-packages.

case ${BASH_VERSION-}${ZSH_VERSION-} in '') # in words that any sh can read
  printf 'ezpz: %s\n  fix: %s\n' 'this library needs bash or zsh, and this shell is neither' \
    "start the script with #!/bin/bash; with sbatch --wrap, write --wrap 'bash job.sh'" >&2
  return 1
  ;;
esac
if [[ -n ${BASH_VERSION-} ]]; then _ezpz_file=${BASH_SOURCE[0]}; else _ezpz_file=$0; fi
[[ $_ezpz_file == */* ]] || _ezpz_file=./$_ezpz_file
_ezpz_file=${_ezpz_file%/*}/..
# In a checkout, the library lies beside src/.
[[ -d $_ezpz_file/shell ]] || _ezpz_file=$_ezpz_file/../..
# shellcheck source=/dev/null
source "$_ezpz_file/shell/ezpz.sh"
